"""tf.data over JPEG files in memory, decoding only the crop window."""

import tensorflow as tf

SIZE, BATCH_SIZE = 224, 64
MEAN, STD = tf.constant([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]) * 255


def create_decoded_batches(files: list[bytes]) -> tf.data.Dataset:
    """Return one epoch of cropped and flipped uint8 batches, as a remote worker would send."""
    return _map_files(files, lambda file: tf.cast(_decode_crop(file), tf.uint8))


def create_local_batches(files: list[bytes]) -> tf.data.Dataset:
    return _map_files(files, lambda file: (_decode_crop(file) - MEAN) / STD).prefetch(2)


def normalize_batch(pixels, labels):
    return (tf.cast(pixels, tf.float32) - MEAN) / STD, labels


def _map_files(files: list[bytes], load_image) -> tf.data.Dataset:
    shuffled = tf.data.Dataset.from_tensor_slices(files).shuffle(len(files))
    images = shuffled.map(lambda file: (load_image(file), 0), 2, deterministic=False)
    return images.batch(BATCH_SIZE)


def _decode_crop(file):
    start, size, _ = tf.image.sample_distorted_bounding_box(
        tf.io.extract_jpeg_shape(file),
        tf.zeros((0, 0, 4)),
        min_object_covered=0,
        aspect_ratio_range=(3 / 4, 4 / 3),
        area_range=(0.08, 1),
        max_attempts=10,
        use_image_if_no_bounding_boxes=True,
    )
    pixels = tf.io.decode_and_crop_jpeg(file, tf.concat([start[:2], size[:2]], 0), channels=3)
    return tf.image.random_flip_left_right(tf.image.resize(pixels, (SIZE, SIZE)))
