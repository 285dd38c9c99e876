# Every setting and its default. A --hyp file overrides this one, and flags override both.
# Each key is also a flag: batch_size is --batch-size. Keys at the top level belong to train.py.

# What to train
data: []  # data set: a YAML, a folder, an annotation file or an archive; several merge; empty generates shapes
images: []  # folders of the images, where they lie apart from the labels
strict: false  # refuse the small faults in the data that are otherwise repaired in memory
rename: []  # old=new renames a class, or merges it with another; junk= drops one
fixes: []  # fixes.csv files from the report, laid over the labels in turn; the data's own files never change
complete_labels: false  # what has no label is absent: classes that a merged set lacks, and images with no label file
predict: null  # boxes, masks, oriented or keypoints; null is boxes, or with `weights` from a run of yours, that run's
cfg: null  # model: n, s, m, l or a YAML file; null takes the model in `weights`, or else n
weights: null  # where to start: auto, dino_n, yolox_nano, scenes_n, or a checkpoint (ours, YOLOX's or YOLOv5's); '' is from scratch; null is yolox_nano, or scratch with `cfg`
freeze: []  # N freezes layers 0 to N-1, and several numbers freeze those layers; empty freezes the early layers when fine-tuning on a small set
keep_classes: false  # the model keeps the classes of `weights` that the data lacks, which those weights teach it as it trains
teacher: null  # an accurate model that labels the `unlabelled` images, to be trained on too
unlabelled: []  # images, videos or folders of them, for the `teacher`
imgsz: null  # long side of the images, in pixels; auto chooses by the objects, the device and `time`; null is auto, or with `weights` from a run of yours, that run's
tile: null  # cut large images into tiles of this side, each scaled to imgsz; auto, or the flag alone, is imgsz
tile_overlap: null  # share of a tile that its neighbour also covers; null is 0.2, or with `weights` from a run of yours, that run's
single_cls: false  # treat all classes as one
thresholds: f1  # what each class's stored confidence threshold aims at: f1, precision=0.9 or recall=0.8

# How long
epochs: null  # passes over the data; null is 100, or as many as fit in `time`
time: null  # wall time from launch until the best weights are saved: 90s, 5m, 2h
patience: null  # stop after this many epochs without a better mAP; 0 never stops early; null is 40% of the run, and at least 30 epochs
val_period: null  # epochs between validations; null spaces them so that training takes most of the run
save_every: 15s  # wall time between saves of `last`, in the middle of an epoch too
save_period: -1  # also keep the weights of every Nth epoch; off below 1

# Where
device: ""  # cpu, mps, 0, or 0,1,2,3; empty is every visible GPU, else the CPU
batch_size: null  # images per step over all devices; null chooses by the data and the device; -1 also allows up to 128 per GPU
precision: auto  # auto, fp32, fp16 or bf16; auto takes the fastest that all the devices have
data_parallel: false  # drive several GPUs from one process (DataParallel) instead of one each (DDP)
sync_bn: false  # take batch-norm statistics over all ranks, for a very small batch per GPU
cuda_graphs: false  # on one GPU, replay each step as a CUDA graph
augment_on: auto  # where to augment: host or device; auto takes the GPU if the images fit in a quarter of its memory
workers: 8  # most threads per GPU that prepare batches
cache_gb: null  # GB of memory per machine for decoded images, with the rest in a temporary file; null is 1; 0 caches none
feature_cache: null  # for dino_n and dino_s: compute DINOv2's features once for each image, not in every step; null does on a CPU, if they fit the disk and the time
seed: 0  # decides the initial weights and every batch
project: runs/train  # parent of the run's folder
name: exp  # the run's folder; a number is added if it exists
exist_ok: false  # write into the folder even if it exists
noplots: false  # write no report, plots or sample images
tensorboard: false  # also log each epoch for TensorBoard
mlflow: false  # also log the settings, each epoch and the best weights to MLflow, where MLFLOW_TRACKING_URI says

# The training recipe. Lengths are shares of the run, so they suit a minute and a day alike.
optimizer: Muon  # Muon, Adam or AdamW for the convolution weights, with Adam for the rest; or SGD for all, with its own keys below
muon_lr: 0.014  # peak learning rate of Muon, which trains the convolution weights
adam_lr: null  # peak learning rate of Adam, for the first layer, batch-norm scales, biases and output layers; null is 0.01, or 0.025 in a brief run
pretrained_rate: null  # learning-rate multiplier for pretrained weights; null is 0.2, or 0.7 for weights from an unlike task, or 1 with SGD
fix_statistics: null  # pretrained layers keep their batch-norm statistics; null is yes, except with SGD or weights from an unlike task
filter_decay: null  # total weight decay of the convolution weights over the run; null is 6, or 1 in fine-tuning, or 0 with `keep_classes`
warmup: 0.03  # share of the run over which the learning rate rises
cooldown: 0.7  # share of the run, at its end, over which the learning rate falls to zero
cos_lr: false  # let the learning rate fall along a cosine, not a straight line
ema: 0.04  # share of the run over which the weights are averaged (EMA); 0 turns averaging off
box_gain: 2.5  # weight of the box loss; that of the class loss is 1
shape_gain: 1.0  # multiplies the weights of the losses for masks, oriented boxes and keypoints
keep_gain: 0.15  # weight of the loss of `keep_classes`; more keeps the old classes better, and less learns the new ones better
start_size: null  # image size at the start of the run, as a share of `imgsz`; null is half, but at least 320 px; small objects raise it
multi_scale: false  # give each batch a random size, from 0.5 to 1.5 times the present one
label_smoothing: 0.0  # the target of an object's class becomes 1 - this / 2, and that of the other classes this / 2

# Only with optimizer: SGD. They mean what they do in YOLOv5.
lr0: 0.01  # learning rate after the warm-up
lrf: 0.01  # final learning rate, as a share of lr0
momentum: 0.937  # Nesterov momentum
weight_decay: 0.0005  # weight decay of the convolution weights, for a batch of 64
warmup_epochs: 3.0  # epochs over which the learning rate rises

# Augmentation
rare_share: 0.0  # sample a class more often if it is in under this share of the images; 0 is off
focus: 1.0  # probability that images are chosen and cropped so as to hold objects, above all those of rare classes
crop: null  # train on crops of at most this side, in pixels at `imgsz`; 0 is whole images; null chooses by the objects, on a CPU unless only `epochs` is given
mosaic: null  # probability that a training image is a mosaic of four; null is 1, or 0.5 in fine-tuning, and less for large objects
mixup: 0.0  # probability that a training image is blended with a second one
close_mosaic_share: 0.0  # share of the run, at its end, without mosaic and mixup; it has measured as neutral or harmful
scale: null  # random zoom, by a factor of 1 +- this; null is 0.2, or up to 0.35 in fine-tuning if objects differ much in size
translate: 0.0  # largest random shift, as a share of the image's side, on top of the random crop
degrees: 0.0  # largest random rotation in degrees, either way
shear: 0.0  # largest random shear in degrees, either way
fliplr: null  # probability of a left-right flip; null is 0.5, or 0 for classes such as digits and letters
flip_pairs: []  # classes that a left-right flip swaps, as a=b, beyond those that their names tell
flipud: 0.0  # probability of an up-down flip
hsv_h: 0.015  # largest hue shift, as a share of the colour circle
hsv_s: 0.2  # random saturation, by a factor of 1 +- this
hsv_v: 0.2  # random brightness, by a factor of 1 +- this

# How a trained model is run: by val.py, detect.py and lookonce.load. Their own sections may override these.
runtime:
  backend: auto  # torch, onnxruntime, opencv, openvino or mindspore; auto goes by the file
  dnn: false  # the same as backend: opencv
  mindspore_python: null  # the Python that has mindspore-lite
  device: ""  # device_type and device_id in one word: cpu, mps, 0, tensorrt:0, opencl; empty is the first GPU, else the CPU
  device_type: null  # cpu, gpu (or cuda), tensorrt, opencl or mps
  device_id: null  # which device of that type; null is the first, or under torchrun the rank's own
  precision_mode: null  # origin, the model's own precision, or fp16; null follows enable_fp16
  enable_fp16: false  # the same as precision_mode: fp16
  enable_gl_texture: false  # let lookonce.load's detector take OpenGL textures
  gl_context: null  # the caller's EGLContext; null is the one that is current
  gl_display: null  # the caller's EGLDisplay; null is the one that is current

# Training's validation follows conf_thres, iou_thres, max_det, max_scored and augment too.
val:
  weights: []  # checkpoint or export; several are an ensemble; empty takes the newest run's, else the demo's
  data: []  # data set; empty takes the one that the checkpoint was trained on
  images: []  # folders of the images, where they lie apart from the labels
  strict: false  # refuse the small faults in the data that are otherwise repaired in memory
  rename: []  # old=new renames a class, or merges it with another; junk= drops one
  fixes: []  # fixes.csv files from the report, laid over the labels in turn; the data's own files never change
  complete_labels: false  # what has no label is absent: classes that a merged set lacks, and images with no label file
  task: val  # split to score: train, val or test
  imgsz: []  # long side of the images, or a height and a width; empty takes the checkpoint's
  square: false  # pad each image to a square, as an export of fixed shape does
  tile: null  # side of the tiles that images are cut into; auto is imgsz, 0 is none, null is the checkpoint's
  tile_overlap: null  # share of a tile that its neighbour also covers; null is the checkpoint's, else 0.2
  augment: false  # test-time augmentation: also run each image mirrored at 0.83 of its size, and at 0.67
  batch_size: 16  # images per forward pass
  workers: 8  # most threads that decode images
  single_cls: false  # ignore the classes, and score only the boxes
  compare: false  # rank two or more weights, and say which are really worse than the best, and on which images
  thresholds: null  # f1, precision=0.9 or recall=0.8: write a copy of the weights with thresholds for that goal
  verbose: false  # list each class even where there are 50 or more
  conf_thres: 0.001  # lowest confidence kept
  iou_thres: 0.6  # IoU above which NMS drops the weaker box
  max_det: null  # most boxes per image; null is 300, or three for each object of the fullest image
  max_scored: null  # most boxes of a class that are scored per image; null is COCO's 100, or 20 for keypoints, unless an image has more objects of a class
  save_json: false  # write the detections in COCO's results format
  save_txt: false  # write labels/<stem>.txt, with rows of: class cx cy w h
  save_conf: false  # add the confidence to each row
  noplots: false  # write no report, plots or sample images
  project: runs/val  # parent of the output folder
  name: exp  # the output folder; a number is added if it exists
  exist_ok: false  # write into the folder even if it exists

detect:
  weights: []  # checkpoint or export; several are an ensemble; empty takes the newest run's, else the demo's
  source: []  # images, videos, folders, globs, .txt or .streams lists, URLs or camera numbers; empty takes samples
  data: null  # a data set's YAML, whose names are given to a model that has none
  vid_stride: 1  # use every Nth frame
  time: null  # stop after this long: 90s, 5m; null goes on until the sources end, or Ctrl-C
  reconnect: null  # give up on a live source after it has been lost for this long; null never does
  imgsz: []  # long side of the images, or a height and a width; empty takes the checkpoint's
  square: false  # pad each image to a square, as an export of fixed shape does
  tile: null  # side of the tiles that images are cut into; auto is imgsz, 0 is none, null is the checkpoint's
  tile_overlap: null  # share of a tile that its neighbour also covers; null is the checkpoint's, else 0.2
  augment: false  # test-time augmentation: also run each image mirrored at 0.83 of its size, and at 0.67
  conf_thres: 0.25  # lowest confidence kept; auto takes each class's stored one; cat=0.3 sets one class's
  iou_thres: 0.45  # IoU above which NMS drops the weaker box
  max_det: null  # most boxes per image; null is 1000, or more for a model that was trained on hundreds of objects an image
  classes: []  # class ids or names to keep; empty keeps all
  agnostic_nms: false  # let boxes of different classes suppress each other
  save_txt: false  # write labels/<stem>.txt, with rows of: class cx cy w h
  save_conf: false  # add the confidence to each row
  save_format: 0  # box format of those rows: 0 is centre and size, 1 is corners
  save_csv: false  # write predictions.csv, with a row for each box
  save_jsonl: false  # write predictions.jsonl, with a line for each image or frame
  save_crop: false  # write each box's pixels under crops/<class>/
  save_dataset: null  # yolo, coco, label-studio or cvat: write a model-labelled data set to correct, least certain images first
  nosave: false  # write no drawn images or videos
  view_img: false  # show the drawn images in a window
  line_thickness: null  # line width of the drawn boxes, in pixels; null suits the image
  hide_labels: false  # draw no captions
  hide_conf: false  # draw no confidences
  track: false  # give each object an id that it keeps from frame to frame; a folder of images is then one video
  look_ahead: true  # when tracking a file, use later frames too, to bridge gaps; a live source or a window never does
  frame_rate: null  # frames a second of a folder of frames; null takes that of its seqinfo.ini, else 30
  detections: null  # track the boxes in this file, which has MOTChallenge's rows, in place of a model's
  save_mot: false  # track, and write tracks/<stem>.txt in MOTChallenge's format
  line: []  # count the objects that cross x1,y1,x2,y2, in pixels or in shares of the frame; door=x1,... names it; may be repeated
  zone: []  # count the objects that enter the polygon x1,y1,x2,y2,x3,y3,..., and their time inside; as for line
  anchor: center  # center or bottom: the point of a box that is counted and that leaves the trail
  project: runs/detect  # parent of the output folder
  name: exp  # the output folder; a number is added if it exists
  exist_ok: false  # write into the folder even if it exists

# The server also takes the keys of `detect` that decide what is found: weights, imgsz, conf_thres and the like.
serve:
  host: 127.0.0.1  # address to listen on; any that other machines can reach needs a token
  port: 8000  # 0 takes a free one
  token: null  # what clients must send as a bearer token; null takes the variable LOOKONCE_TOKEN, if it is set
  max_body_mb: 32  # a larger request gets 413
  max_megapixels: 64  # a larger image gets 413
  max_queue: 64  # images that may wait for the model; any more get 503
  timeout: 30s  # a client that takes longer to send its request gets 408
  label_studio: null  # Label Studio's address, such as http://localhost:8080; images are fetched from nowhere else
  label_studio_token: null  # its access token; null takes the variable LABEL_STUDIO_API_KEY

check:
  data: []  # data set: a YAML, a folder, an annotation file or an archive; several merge
  images: []  # folders of the images, where they lie apart from the labels
  strict: false  # refuse the small faults that are otherwise repaired in memory
  rename: []  # old=new renames a class, or merges it with another; junk= drops one
  fixes: []  # fixes.csv files from the report, laid over the labels in turn; the data's own files never change
  complete_labels: false  # what has no label is absent: classes that a merged set lacks, and images with no label file
  imgsz: 640  # long side that you will train at, to find objects that are too small for it
  decode: auto  # all or none: decode the images, to find near-duplicates and damage; auto does up to 200,000
  predict: null  # boxes, masks, oriented or keypoints: the shapes to check and copy; null is boxes, but a copy as coco keeps all
  convert: null  # yolo, coco, voc, label-studio or cvat: write a clean copy in that format to the output folder
  drop: []  # leaks, copies: leave out of that copy the images that repeat one in a later split, or exactly in their own
  masks_from: null  # sam, or a folder with that model's files: give each box a model-labelled mask in the copy
  device: ""  # for masks_from: cpu, mps or a GPU's id; empty is the first GPU, else the CPU
  noplots: false  # write no contact sheet
  project: runs/check  # parent of the output folder
  name: exp  # the output folder; a number is added if it exists
  exist_ok: false  # write into the folder even if it exists

export:
  weights: []  # checkpoints, each exported in turn; empty takes the newest run's, else the demo's
  include: [onnx]  # onnx, torchscript, openvino, mindir; for engine and others it prints the converter's command
  out: null  # folder for the exports; null puts them beside the weights
  imgsz: []  # the input's side, or its height and width; empty takes the checkpoint's
  batch_size: 1  # images per pass
  dynamic: false  # accept any batch size, height and width
  half: false  # FP16 weights and input
  int8: false  # 8-bit convolutions, calibrated on the data's training images
  data: []  # data set to calibrate and to check on; empty takes the one that the checkpoint was trained on
  images: []  # folders of the images, where they lie apart from the labels
  strict: false  # refuse the small faults in the data that are otherwise repaired in memory
  rename: []  # old=new renames a class, or merges it with another; junk= drops one
  fixes: []  # fixes.csv files from the report, laid over the labels in turn; the data's own files never change
  complete_labels: false  # what has no label is absent: classes that a merged set lacks, and images with no label file
  layout: yolov5  # layout of the output: yolov5 is (batch, cells, 5 + classes), yolov8 is (batch, 4 + classes, cells)
  nms: false  # put NMS inside; the output is then (batch, max_det, 6)
  conf_thres: 0.25  # with nms: lowest confidence kept; auto takes each class's stored one; cat=0.3 sets one class's
  iou_thres: 0.45  # with nms: IoU above which the weaker box is dropped
  max_det: null  # with nms: most boxes per image; null is 300, or more for a model that was trained on over 100 objects an image
  agnostic_nms: false  # with nms: let boxes of different classes suppress each other
  opset: 17  # ONNX opset, 12 to 20
  device: cpu  # device on which each export is checked and timed
  mindspore_python: null  # the Python that has mindspore-lite, for mindir
  workspace: null  # for TensorRT's command: its workspace in GB
  timing_cache: null  # for TensorRT's command: its timing cache file
  verbose: false  # for TensorRT's command: log in full
  mlmodel: false  # for Core ML's command: make a .mlmodel, not a .mlpackage
