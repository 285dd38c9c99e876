from utils.reporting.results import EpochTable, epoch_row

__all__ = ["EpochTable", "epoch_row"]
