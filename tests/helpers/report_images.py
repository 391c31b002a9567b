"""Decoding of the images embedded in an HTML report."""

import base64
import io
import re

import numpy as np
from PIL import Image


def extract_images(html):
    payloads = re.findall(r"data:image/jpeg;base64,([^\"]+)", html)
    return [np.asarray(Image.open(io.BytesIO(base64.b64decode(data)))).astype(int) for data in payloads]
