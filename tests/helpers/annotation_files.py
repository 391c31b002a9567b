"""Writers of small data sets in the annotation formats, independent of the readers."""

import json

import cv2
import numpy as np
from pycocotools import mask as coco_mask

from tests.helpers.standins import render_frame, save

WIDTH, HEIGHT = 64, 48


def create_box_mask(boxes):
    mask = np.zeros((HEIGHT, WIDTH), bool)
    for x, y, width, height in boxes:
        mask[y : y + height, x : x + width] = True
    return mask


def save_frames(directory, names, masks):
    for name, mask in zip(names, masks, strict=True):
        save(directory / name, render_frame(mask))


def write_text(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def write_coco(path, names, objects, class_names=("polyp",)):
    """`objects` holds the fields of each image's annotations."""
    images = [
        {"id": index, "file_name": name, "width": WIDTH, "height": HEIGHT}
        for index, name in enumerate(names, 1)
    ]
    pairs = [(image_id, fields) for image_id, frame in enumerate(objects, 1) for fields in frame]
    annotations = [
        {"id": index, "image_id": image_id, "category_id": 1, "iscrowd": 0} | fields
        for index, (image_id, fields) in enumerate(pairs, 1)
    ]
    categories = [{"id": index, "name": name} for index, name in enumerate(class_names, 1)]
    return write_text(
        path, json.dumps({"annotations": annotations, "images": images, "categories": categories})
    )


def encode_coco_mask(mask):
    encoded = coco_mask.encode(np.asfortranarray(mask, np.uint8))
    return {"segmentation": {"size": encoded["size"], "counts": encoded["counts"].decode()}}


def count_runs(flat):
    return np.diff(np.flatnonzero(np.diff(flat, prepend=False)), prepend=0, append=flat.size).tolist()


def format_cvat_mask(mask, attributes=""):
    x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
    counts = ", ".join(map(str, count_runs(mask[y : y + height, x : x + width].ravel())))
    return f'<mask {attributes} rle="{counts}" left="{x}" top="{y}" width="{width}" height="{height}"/>'


def write_cvat(path, body, frame_count):
    return write_text(
        path,
        f"<annotations><version>1.1</version><meta><task><size>{frame_count}</size>"
        "<labels><label><name>polyp</name></label></labels></task>"
        f"<original_size><width>{WIDTH}</width><height>{HEIGHT}</height></original_size></meta>"
        f"{body}</annotations>",
    )


def format_voc(boxes, lesion_id=""):
    objects = "".join(
        f"<object><name>lesion</name><unique_id>{lesion_id}</unique_id><bndbox><xmin>{x}</xmin>"
        f"<xmax>{x + width}</xmax><ymin>{y}</ymin><ymax>{y + height}</ymax></bndbox></object>"
        for x, y, width, height in boxes
    )
    return f"<annotation><size><width>{WIDTH}</width><height>{HEIGHT}</height></size>{objects}</annotation>"
