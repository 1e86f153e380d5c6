"""The public models that find people, apart so that `--help` needs no torch."""

DETECTOR = "PekingU/rtdetr_r50vd_coco_o365"
ESTIMATOR = "usyd-community/vitpose-base-simple"
MIN_SCORE = 0.3
