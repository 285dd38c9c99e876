# Every setting and its default. Edit it as you like: a --hyp file overrides this one, and flags override both.
# Each key is also a flag: batch_size is --batch-size. Keys at the top level belong to train.py.

# The data
data: []  # a YAML, a folder, an annotation file or an archive; several merge
images: []  # folders of the images, where they lie apart from the labels
strict: false  # refuse the small faults in the data that are otherwise repaired in memory
rename: []  # old=new renames a class, or merges it with another; junk= drops one
fixes: []  # fixes.csv files from the report, laid over the labels in turn
complete_labels: false  # take what has no label as absent: in merged sets, and with no label file

# The results
project: runs/train  # parent of the output folder
name: exp  # the output folder; a number is added if it exists
exist_ok: false  # write into the folder even if it exists

# Tight boxes
refine: null  # the second look at each detection; false leaves it out; null has it where it pays

# What to train. Where a setting says that null chooses, the run prints its choice.
weights: null  # where to start: auto, dino_n, yolox_nano, scenes_n, a run or a checkpoint; '' is from scratch; null chooses
cfg: null  # model: n, s, m, l or a YAML file; null takes the model of `weights`, or else n
predict: null  # boxes, masks, oriented or keypoints; null is that of `weights`, or boxes
imgsz: null  # long side of the images, in pixels; auto chooses; null is that of `weights` from a run of yours, or auto
tile: null  # cut images into tiles of this side; auto, or the flag alone, is imgsz
tile_overlap: null  # share of a tile that its neighbour also covers; null chooses
max_ms: null  # choose the most accurate model that takes at most so many ms for an image here
patch: null  # pixels along one of DINOv2's tokens; more is faster; null is the model's, or chosen by time or max_ms
single_cls: false  # treat all classes as one
freeze: []  # N freezes layers 0 to N-1, several numbers those; empty chooses
keep_classes: false  # keep the classes of `weights` that the data lacks
teacher: null  # an accurate model that labels the `unlabelled` images, to be trained on too
unlabelled: []  # images, videos or folders of them, for the `teacher`
thresholds: f1  # what each class's stored threshold aims at: f1, precision=0.9 or recall=0.8

# How long
epochs: null  # passes over the data; null is 100, or as many as fit in `time`
time: null  # wall time from launch until the best weights are saved: 90s, 5m, 2h
patience: null  # stop after so many epochs with no better mAP; 0 never; null chooses
val_period: null  # epochs between validations; null spaces them out
save_every: 15s  # wall time between saves of `last`, in the middle of an epoch too
save_period: -1  # also keep the weights of every Nth epoch; off below 1

# Where
device: ''  # cpu, mps, 0, or 0,1,2,3; empty is every visible GPU, else the CPU
batch_size: null  # images per step over all devices; null chooses; -1 allows more
precision: auto  # fp32, fp16, bf16, or auto for the fastest
data_parallel: false  # drive several GPUs from one process (DataParallel), not one each (DDP)
sync_bn: false  # take batch-norm statistics over all ranks, for a very small batch per GPU
cuda_graphs: false  # on one GPU, replay each step as a CUDA graph
augment_on: auto  # host, device, or auto for the GPU if images fit
workers: 8  # most threads per GPU that prepare images
cache_gb: null  # GB of memory per machine for decoded images; null is 1; 0 caches none
feature_cache: null  # run a frozen encoder once for each image, not each step; null chooses
seed: 0  # decides the initial weights and every batch
noplots: false  # write no report, plots or sample images
tensorboard: false  # also log each epoch for TensorBoard
mlflow: false  # also log the settings, epochs and best weights to MLflow, at MLFLOW_TRACKING_URI

# The training recipe. Lengths are shares of the run, so they suit a minute and a day alike.
optimizer: Muon  # Muon, Adam or AdamW for the convolution weights, with Adam for the rest; or SGD for all
muon_lr: 0.014  # peak learning rate of Muon, which trains the convolution weights
adam_lr: null  # peak learning rate of Adam; null chooses
pretrained_rate: null  # learning-rate multiplier for pretrained weights; null chooses
fix_statistics: null  # pretrained layers keep their batch-norm statistics; null chooses
filter_decay: null  # total weight decay of the convolutions over the run; null chooses
warmup: 0.03  # share of the run over which the learning rate rises
cooldown: 0.7  # share of the run, at its end, over which the learning rate falls to zero
cos_lr: false  # let the learning rate fall along a cosine, not a straight line
ema: 0.04  # share of the run over which the weights are averaged (EMA); 0 turns averaging off
box_gain: 2.5  # weight of the box loss; that of the class loss is 1
shape_gain: 1.0  # multiplies the weights of the losses for masks, oriented boxes and keypoints
keep_gain: 0.15  # weight of the loss of `keep_classes`: more for the old, less for the new ones
start_size: null  # share of imgsz to grow from; null chooses
multi_scale: false  # give each batch a random size, from 0.5 to 1.5 times the present one
label_smoothing: 0.0  # the target of an object's class is 1 - this / 2, and of others this / 2

# Only with optimizer: SGD, as in YOLOv5
lr0: 0.01  # learning rate after the warm-up
lrf: 0.01  # final learning rate, as a share of lr0
momentum: 0.937  # Nesterov momentum
weight_decay: 0.0005  # weight decay of the convolution weights, for a batch of 64
warmup_epochs: 3.0  # epochs over which the learning rate rises

# Augmentation
rare_share: 0.0  # draw a class more often if it is in under this share of images
focus: 1.0  # probability that images are chosen and cropped so as to hold objects, rare ones first
crop: null  # train on crops of this side, at `imgsz`; 0 is whole images; null chooses
mosaic: null  # probability that a training image is a mosaic of four; null chooses
mixup: 0.0  # probability that a training image is blended with a second one
close_mosaic_share: 0.0  # share of the run, at its end, without mosaic and mixup
scale: null  # random zoom, by 1 +- this; null chooses
translate: 0.0  # largest random shift, as a share of the image's side, on top of the random crop
degrees: 0.0  # largest random rotation in degrees, either way
shear: 0.0  # largest random shear in degrees, either way
fliplr: null  # probability of a left-right flip; null is 0.5, or 0 for digits and letters
flip_pairs: []  # classes that a flip swaps, as a=b, beyond those that their names tell
flipud: 0.0  # probability of an up-down flip
hsv_h: 0.015  # largest hue shift, as a share of the colour circle
hsv_s: 0.2  # random saturation, by a factor of 1 +- this
hsv_v: 0.2  # random brightness, by a factor of 1 +- this

# How a trained model is run, by every command and by lookonce.load. Their sections may override these.
runtime:
  backend: auto  # onnxruntime, opencv, openvino, ncnn, litert, torch or mindspore; or auto
  mindspore_python: null  # the Python that has mindspore-lite
  device: ''  # cpu, mps, 0, tensorrt:0 or opencl; empty is the first GPU, else the CPU
  precision_mode: null  # fp16, or origin for the model's own; null is that
  threads: null  # most CPU threads that run the model; null is one for each core
  enable_gl_texture: false  # let lookonce.load's detector take OpenGL textures
  gl_context: null  # the caller's EGLContext; null is the one that is current
  gl_display: null  # the caller's EGLDisplay; null is the one that is current

detect:
  # These may be added here, and are as above: refine, name
  iou_thres: 0.45  # IoU above which NMS drops the weaker box
  max_det: null  # most boxes per image; null is 1000, or 300 in val and exports, or more
  weights: []  # checkpoint or export; several are an ensemble; empty takes the newest run's
  imgsz: []  # long side of the images, or a height and a width; empty is the model's
  square: false  # pad each image to a square, as an export of fixed shape does
  tile: null  # side of the tiles; auto is imgsz, 0 is none, null is the model's
  tile_overlap: null  # share of a tile that its neighbour also covers; null is the model's
  augment: false  # test-time augmentation: also run each image mirrored, and smaller
  conf_thres: 0.25  # lowest confidence kept; auto is the stored; cat=0.3 is a class's
  agnostic_nms: false  # let boxes of different classes suppress each other
  classes: []  # class ids or names to keep; empty keeps all
  data: null  # a data set's YAML, whose names are given to a model that has none
  project: runs/detect  # parent of the output folder
  exist_ok: false  # write into the folder even if it exists; a live source's tables and totals go on
  save_txt: false  # write labels/<stem>.txt, with rows of: class cx cy w h
  save_conf: false  # add the confidence to each row
  source: []  # images, videos, folders, globs, lists, URLs or cameras; empty takes samples
  sources: {}  # in a --hyp file: cameras by name, each with its own source, line, zone and anchor
  vid_stride: 1  # use every Nth frame
  reconnect: null  # give up on a live source that is lost for this long; null never does
  skip_still: true  # a live frame in which nothing has moved keeps the last boxes, and skips the model
  track: false  # give each object an id that it keeps; a folder of images is then one video
  look_ahead: true  # when tracking a file, use later frames too, to bridge gaps
  frame_rate: null  # of a folder; null: seqinfo.ini's, or 30
  line: []  # count what crosses x1,y1,x2,y2, in pixels or shares of the frame; door=x1,... names it
  zone: []  # count what enters the polygon x1,y1,x2,y2,x3,y3,..., and its time inside; as for line
  anchor: center  # center or bottom: the point of a box that is counted and leaves the trail
  time: null  # stop after this long: 90s, 5m; null goes on until the sources end
  save_format: 0  # boxes in save_txt's rows: 0 is centre and size, 1 corners
  save_csv: false  # write predictions.csv, with a row for each box
  save_csv_all: false  # as save_csv, with a row also for each image or frame that has no box
  save_jsonl: false  # write predictions.jsonl, with a line for each image or frame
  save_crop: false  # write each box's pixels under crops/<class>/
  save_dataset: null  # yolo, coco, label-studio or cvat: a model-labelled set to correct
  nosave: false  # write no drawn images or videos
  save_live: false  # write the drawn video of live sources too, which takes gigabytes an hour
  view_img: false  # show the drawn images in a window
  line_thickness: null  # of drawn boxes; null suits the image
  hide_labels: false  # draw no captions
  hide_conf: false  # draw no confidences
  detections: null  # track the boxes in this file of MOTChallenge's rows, not a model's
  save_mot: false  # track, and write tracks/<stem>.txt in MOTChallenge's format

# Training's validation follows conf_thres, iou_thres, max_det, max_scored and augment too.
val:
  # These may be added here, and are as above: images, strict, rename, fixes, complete_labels, max_det, refine, weights, imgsz, square, tile, tile_overlap, augment, name, exist_ok, save_txt, save_conf
  data: []  # data set; empty takes the one that the model was trained on
  iou_thres: 0.6  # IoU above which NMS drops the weaker box
  project: runs/val  # parent of the output folder
  task: val  # split to score: train, val or test
  conf_thres: 0.001  # lowest confidence kept
  max_scored: null  # most boxes of a class scored per image; null is COCO's, or more if needed
  batch_size: 16  # images per forward pass
  workers: 8  # most threads that decode images
  single_cls: false  # ignore the classes, and score only the boxes
  compare: false  # rank two or more weights, and say which are really worse, and on which images
  thresholds: null  # f1, precision=0.9 or recall=0.8: copy the weights with such thresholds
  verbose: false  # list each class even where there are 50 or more
  save_json: false  # write the detections in COCO's results format
  noplots: false  # write no report, plots or sample images

# The server takes the `detect` section's values too.
serve:
  # These may be added here, and are as above: iou_thres, max_det, refine, weights, imgsz, square, tile, tile_overlap, augment, conf_thres, agnostic_nms, classes, data, project, name, exist_ok, sources, vid_stride, reconnect, skip_still, track, look_ahead, frame_rate, line, zone, anchor
  source: []  # cameras, streams or videos to watch and count, beside those of `sources`
  host: 127.0.0.1  # address to listen on; any that other machines can reach needs a token
  port: 8000  # 0 takes a free one
  token: null  # what clients must send as a bearer token; null takes LOOKONCE_TOKEN, if set
  allow_origin: []  # sites whose pages may call the server: https://shop.example
  max_body_mb: 32  # a larger request gets 413
  max_megapixels: 64  # a larger image gets 413
  max_queue: 64  # images that may wait for the model; any more get 503
  timeout: 30s  # a client that takes longer to send its request gets 408
  label_studio: null  # Label Studio's address; images are fetched from nowhere else
  label_studio_token: null  # its access token; null takes the variable LABEL_STUDIO_API_KEY

check:
  # These may be added here, and are as above: data, images, strict, rename, fixes, complete_labels, name, exist_ok
  project: runs/check  # parent of the output folder
  imgsz: 640  # long side that you will train at, to find objects that are too small for it
  decode: auto  # all, none, or auto: find look-alikes up to 200,000 images
  predict: null  # the shapes to check and copy; null is boxes, but a copy as coco keeps all
  convert: null  # yolo, coco, voc, label-studio or cvat: a clean copy
  drop: []  # leaks, copies: leave those images out of that copy
  masks_from: null  # sam, or a folder with its files: give each box a model-labelled mask
  device: ''  # for masks_from: cpu, mps or a GPU's id; empty is the first GPU, else the CPU
  noplots: false  # write no contact sheet

export:
  # These may be added here, and are as above: images, strict, rename, fixes, complete_labels, iou_thres, max_det, conf_thres, agnostic_nms, refine
  data: []  # data set to calibrate and to check on; empty takes the model's own
  weights: []  # checkpoints, each exported in turn; empty takes the newest run's
  include: [onnx]  # onnx, torchscript, openvino, ncnn, tflite, web or mindir; others print a command
  out: null  # folder for the exports; null puts them beside the weights
  imgsz: []  # the input's side, or its height and width; empty is the model's
  batch_size: 1  # images per pass
  dynamic: false  # accept any batch size, height and width
  half: false  # FP16 weights and input
  int8: false  # 8-bit convolutions, calibrated on the data's training images
  layout: yolov5  # of the output: that of yolov5, or of yolov8
  nms: false  # put NMS inside, with conf_thres, iou_thres, max_det and agnostic_nms
  opset: 17  # ONNX opset, 12 to 20
  device: cpu  # device on which each export is checked and timed
  mindspore_python: null  # the Python that has mindspore-lite, for mindir
  workspace: null  # for TensorRT's command: its workspace in GB
  timing_cache: null  # for TensorRT's command: its timing cache file
  verbose: false  # for TensorRT's command: log in full
  mlmodel: false  # for Core ML's command: make a .mlmodel, not a .mlpackage

label:
  data: []  # folders of photos, videos, or labelled sets to correct or extend
  images: []  # folders of a labelled set's images, where they lie apart from the labels
  out: null  # the folder of the labelled set: a new one, or one to go on with
  names: []  # classes to begin with; the page adds and renames them too
  suggest: null  # open no page, and list this many pictures to label next
  weights: null  # a model whose boxes are offered from the first picture on
  device: ''  # for learning: cpu, mps or a GPU's id; empty is the first GPU, else the CPU
  host: 127.0.0.1  # address to listen on; any that other machines can reach needs a token
  port: 8001  # 0 takes a free one
  token: null  # what the page asks for; null takes LOOKONCE_TOKEN, if set
