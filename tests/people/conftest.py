"""Tiny RT-DETR and ViTPose folders, whose answers the tests can predict."""

import numpy as np
import pytest
import torch
import transformers as tf


@pytest.fixture(scope="session")
def detector_folder(tmp_path_factory):
    backbone = tf.RTDetrResNetConfig(
        embedding_size=8, hidden_sizes=[8] * 4, depths=[1] * 4, out_indices=[2, 3, 4]
    )
    config = tf.RTDetrConfig(
        backbone_config=backbone,
        encoder_in_channels=[8] * 3,
        decoder_in_channels=[32] * 3,
        encoder_hidden_dim=32,
        encoder_ffn_dim=8,
        d_model=32,
        decoder_ffn_dim=8,
        decoder_layers=1,
        num_queries=4,
        id2label={0: "cat", 1: "person"},
    )
    folder = tmp_path_factory.mktemp("detector")
    tf.RTDetrForObjectDetection(config).save_pretrained(folder)
    tf.RTDetrImageProcessor(size={"height": 64, "width": 64}).save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def save_vitpose(tmp_path_factory):
    def save(keypoints=17, experts=1):
        backbone = tf.VitPoseBackboneConfig(
            hidden_size=16,
            num_hidden_layers=1,
            num_attention_heads=1,
            num_experts=experts,
            part_features=4,
            out_indices=[1],
        )
        config = tf.VitPoseConfig(backbone_config=backbone, num_labels=keypoints)
        folder = tmp_path_factory.mktemp("vitpose")
        tf.VitPoseForPoseEstimation(config).save_pretrained(folder)
        tf.VitPoseImageProcessor().save_pretrained(folder)
        return folder

    return save


@pytest.fixture
def known_answers(monkeypatch):
    """Run both networks, then replace their outputs.

    The detector finds the rows of the list that this returns: centre x, centre y,
    width and height as shares of the image, class, score. Every keypoint's heatmap
    is the crop's red channel, dimmed for the last keypoint.
    """
    rows = []
    detect = tf.RTDetrForObjectDetection.forward
    locate = tf.VitPoseForPoseEstimation.forward

    def boxes(self, **inputs):
        outputs = detect(self, **inputs)
        outputs.logits.fill_(-20)
        for query, (*box, label, score) in enumerate(rows):
            outputs.pred_boxes[0, query] = torch.tensor(box)
            outputs.logits[0, query, label] = torch.tensor(score).logit()
        return outputs

    def heatmaps(self, pixel_values, **inputs):
        outputs = locate(self, pixel_values, **inputs)
        red = pixel_values[:, :1] * 0.229 + 0.485
        outputs.heatmaps[:] = torch.nn.functional.interpolate(
            red, outputs.heatmaps.shape[2:], mode="bilinear", align_corners=True
        )
        outputs.heatmaps[:, -1] *= 0.1
        return outputs

    monkeypatch.setattr(tf.RTDetrForObjectDetection, "forward", boxes)
    monkeypatch.setattr(tf.VitPoseForPoseEstimation, "forward", heatmaps)
    return rows


@pytest.fixture
def red_spots():
    """Draw a black image of 400 x 200 with a red spot at each (x, y)."""

    def draw(*centres):
        y, x = np.mgrid[:200, :400]
        spots = (np.exp(-((x - cx) ** 2 + (y - cy) ** 2) / 72) for cx, cy in centres)
        return (sum(spots)[..., None] * (255, 0, 0)).astype(np.uint8)

    return draw
