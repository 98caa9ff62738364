"""Detection sets as their tools export them, and boxes as rows."""

import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

from pyroset import PyrosetError, PyrosetWarning
from pyroset.data import rows
from pyroset.data.boxes.crops import MAX_BOXES, with_boxes
from pyroset.data.boxes.sets import boxes_in
from pyroset.data.dataset import clean, dataset
from pyroset.data.decoding import decode, read_header
from pyroset.data.groups import assign_folds
from pyroset.data.inputs import as_samples
from pyroset.data.location import Location
from pyroset.data.pixels import Frame
from pyroset.data.sources import read_inputs
from pyroset.data.splits import divide
from tests.data.folders import encoded, noise, tiff
from tests.data.scenes import CLASSES, as_coco, coco, listed, save, scenes, voc, write, yolo

SPLITS = {"train": scenes(3), "val": scenes(2, 1), "test": scenes(2, 2)}
ALL, TRAIN, FRAME = [x for drawn in SPLITS.values() for x in drawn], SPLITS["train"], Frame(12, 12, 1)


def official_coco(root):
    for split, drawn in SPLITS.items():
        save(root / f"{split}2017", drawn)
        coco(root / f"annotations/instances_{split}2017.json", drawn)
        coco(root / f"annotations/person_keypoints_{split}2017.json", drawn)
        write(root / f"annotations/captions_{split}2017.json", '{"annotations": [{"image_id": 1, "caption": "A"}]}')


def roboflow_coco(root):
    for split, drawn in SPLITS.items():
        coco(save(root / split.replace("val", "valid"), drawn) / "_annotations.coco.json", drawn)
    write(root / "README.roboflow.txt", "Some words.")


def roboflow_yolo(root):
    for split, drawn in SPLITS.items():
        save(root / split / "images", drawn)
        yolo(root / split / "labels", drawn, as_polygons=split == "val")
    write(root / "data.yaml", "".join(f"{x}: ../{x}/images\n" for x in SPLITS) + f"nc: 3\nnames: {CLASSES}\n")


def ultralytics(root):
    """The names of its folders do not tell the splits, and its `path` is another machine's."""
    for folder, drawn in zip("abc", SPLITS.values(), strict=True):
        save(root / "images" / folder, drawn)
        yolo(root / "labels" / folder, drawn)
    names = "".join(f"  {n}: {x}\n" for n, x in enumerate(CLASSES))
    write(root / "data.yaml", f"path: /gone\ntrain: images/a\nval: [images/b]\ntest: images/c\nnames:\n{names}")


def darknet(root):
    yolo(save(root / "obj_train_data", ALL), ALL)
    write(root / "obj.names", "\n".join(CLASSES))
    for split, drawn in SPLITS.items():
        write(root / f"{split}.txt", "".join(f"data/obj_train_data/{x.name}.png\n" for x in drawn))


def pascal(root):
    save(root / "JPEGImages", ALL)
    save(root / "SegmentationClass", ALL)
    voc(root / "Annotations", ALL)
    for split, drawn in (SPLITS | {"trainval": TRAIN + SPLITS["val"]}).items():
        write(root / f"ImageSets/Main/{split}.txt", "\n".join(x.name for x in drawn))


def roboflow_voc(root):
    for split, drawn in SPLITS.items():
        voc(save(root / split, drawn), drawn)


def load(path, **reading):
    return Location.of(str(path), **reading).load()


def assert_holds(found, drawn):
    images, labels, boxes = listed(drawn)
    assert found.labels.tolist() == labels
    np.testing.assert_allclose(found.boxes, boxes, atol=1e-6)
    crops = [x[top:bottom, left:right] for x, (left, top, right, bottom) in zip(images, boxes, strict=True)]
    np.testing.assert_array_equal(found.read(FRAME)[..., 0], crops)


@pytest.mark.parametrize(
    ("export", "named"),
    [
        (official_coco, "annotations/instances_*.json"),
        (roboflow_coco, "*/*.json"),
        (roboflow_yolo, "data.yaml"),
        (ultralytics, "data.yaml"),
        (darknet, ""),
        (pascal, "Annotations"),
        (roboflow_voc, "**/*.xml"),
    ],
)
def test_each_export_gives_the_same_rows_as_a_folder_an_archive_or_by_name(tmp_path, export, named):
    export(root := tmp_path / "set")
    archive = shutil.make_archive(tmp_path / "packed", "zip", tmp_path, "set")
    for source in (root, archive, root / named):
        found = load(source)
        assert len(found) == 4 * len(ALL)
        for split, drawn in SPLITS.items():
            assert_holds(found.part(split), drawn)
    assert set(load(root, split_by="none").splits) == {"train"}
    assert len(read_inputs([str(root)], boxes=True)) == 4 * len(ALL)


def test_files_as_editors_save_them_read_the_same(tmp_path):
    for number, export in enumerate((roboflow_coco, ultralytics, darknet, pascal)):
        export(root := tmp_path / str(number))
        for path in (x for x in root.rglob("*.*") if x.suffix != ".png"):
            path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b" \r\n") + b"\r\n\r\n")
        assert_holds(load(root).part("test"), SPLITS["test"])


def test_a_class_stays_text(tmp_path):
    yolo(save(tmp_path, TRAIN), TRAIN)
    write(tmp_path / "data.yaml", "names: [no, 1.10, Käfer]")
    assert load(tmp_path).labels[:3].tolist() == ["no", "1.10", "Käfer"]


def test_crowds_and_empty_boxes_are_left_out_polygons_give_their_box_and_the_rest_are_clipped(tmp_path):
    content = as_coco(TRAIN)
    first, *others = content["annotations"]
    left, top, width, height = first["bbox"]
    polygon = first | {"bbox": [], "segmentation": [[left, top, left + width, top], [left, top + height] * 3]}
    odd = [first | {"bbox": x} for x in ([5, 5, 0, 9], [5, 5, -3, 9], [200, 5, 9, 9], [70, -4, 30, 10])]
    content["annotations"] = [polygon, first | {"iscrowd": 1}, *others, *(x | {"image_id": 13} for x in odd)]
    content["images"].append({"id": 99, "file_name": "s1_0.png", "width": 80, "height": 40})
    coco(save(tmp_path, ALL) / "a.json", content)
    with pytest.warns(PyrosetWarning, match="left out 3 empty boxes"):
        found = load(tmp_path)
    assert_holds(found[:-1], TRAIN)
    assert found.boxes[-1].tolist() == [70, 0, 80, 6]


def test_voc_counts_pixels_from_one_and_includes_the_last(tmp_path):
    Image.fromarray(pixels := noise(1)[0]).save(tmp_path / "a.png")
    box = "<bndbox><xmin>1</xmin><ymin>2</ymin><xmax>8</xmax><ymax>4</ymax></bndbox>"
    write(
        tmp_path / "a.xml",
        f"<annotation><object><name>x</name>{box}<part><name>y</name>{box}</part></object></annotation>",
    )
    (picture,) = load(tmp_path).pictures()
    np.testing.assert_array_equal(picture, pixels[1:4])


def turned(pixels, orientation, kind="PNG"):
    (exif := Image.Exif())[274] = orientation
    return encoded(pixels, kind, exif=exif)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_boxes_lie_in_the_upright_picture_unless_the_file_gives_the_stored_size(tmp_path, orientation):
    stored = np.zeros((20, 30), np.uint8)
    stored[2:7, 18:29] = noise(1, shape=(5, 11))[0] | 1
    (tmp_path / "a.png").write_bytes(turned(stored, orientation))
    upright = ImageOps.exif_transpose(Image.open(tmp_path / "a.png"))
    left, top, right, bottom = upright.getbbox()
    ways = {upright.size: [left, top, right - left, bottom - top]}
    ways |= {(30, 20): [18, 2, 11, 5]} if orientation > 4 else {}
    for (width, height), box in ways.items():
        content = as_coco(TRAIN[:1])
        content["images"][0] |= {"file_name": "a.png", "width": width, "height": height}
        content["annotations"] = [content["annotations"][0] | {"bbox": box}]
        found = load(coco(tmp_path / "a.json", content))
        assert found.boxes.tolist() == [[left, top, right, bottom]]
        np.testing.assert_array_equal(found.picture(0), upright.crop(upright.getbbox()))


@pytest.mark.parametrize("orientation", [1, 3, 6])
def test_the_header_gives_the_size_that_decoding_does(orientation):
    pixels, tag = noise(1, shape=(6, 9))[0], [(274, "H", 1, orientation, False)]
    files = [turned(pixels, orientation, kind) for kind in ("PNG", "JPEG", "WEBP", "TIFF", "AVIF")]
    files += [tiff(pixels.astype(np.uint16) * 257, extratags=tag), tiff(pixels, extratags=tag, compression="jpeg")]
    assert [read_header(x).size for x in files] == [decode(x).full_size for x in files]


def test_a_box_is_read_as_its_crop_would_be():
    picture, box = Image.fromarray(noise(1, shape=(700, 900, 3))[0]), (101, 53, 798, 660)
    (cut, saved) = with_boxes(as_samples([picture]), [box]).identified(), as_samples([picture.crop(box)]).identified()
    assert (cut.digests, cut.shapes.tolist()) == (saved.digests, saved.shapes.tolist())


@pytest.mark.parametrize("threads", [1, 3])
def test_a_scene_is_decoded_once_for_all_its_boxes(tmp_path, monkeypatch, threads):
    paths, decoded = [str(save(tmp_path, ALL) / f"{x.name}.png") for x in ALL], []
    monkeypatch.setattr(rows, "decode", lambda source, *rest: decoded.append(source) or decode(source, *rest))
    for module in ("data.samples", "base.threads"):
        monkeypatch.setattr(f"pyroset.{module}.n_threads", lambda: threads)
    boxes = [[n, 0, n + 12, 12] for n in range(50)]
    batches = with_boxes(as_samples(np.repeat(paths, 50)), boxes * len(paths)).read_ahead(FRAME, 32, "")
    assert sum(len(x.whole()) for x in batches) == 50 * len(paths)
    assert sorted(decoded) == sorted(paths)
    decoded.clear()
    in_turns = with_boxes(as_samples(paths * 50), np.repeat(boxes, len(paths), 0))
    assert len(clean(dataset(in_turns.labelled("a"))).read(FRAME)) == 50 * len(paths)
    assert sorted(decoded) == sorted(paths)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.usefixtures("quiet")
def test_no_split_or_fold_parts_a_scene_however_it_was_listed(seed):
    images, labels, boxes = listed(scenes(40, seed, strangers=True))
    forms = [images, np.stack(images), [encoded(x) for x in images], [torch.tensor(x / 255) for x in images]]
    given = with_boxes(as_samples(forms[seed], labels=labels), boxes)
    samples = divide(clean(dataset(given.in_groups(range(160)) if seed % 2 else given)), seed, hold_out_test=True)
    scene_of = dict(zip(given.identified().digests, np.arange(160) // 4, strict=True))
    sides = [samples.part("train", "negatives"), samples.part("tuning"), samples.part("calibration")]
    sides.append(samples[samples.is_in("test") | samples.is_unknown_test])
    folds = assign_folds(sides[0], 3, np.random.default_rng(seed))
    sides = [{scene_of[x] for x in rows.digests} for rows in (*sides[1:], *(sides[0][folds == n] for n in range(3)))]
    assert all(sides)
    assert sum(map(len, sides)) == len(set.union(*sides)) == 40
    assert len(samples.negatives)
    assert samples.is_unknown_test.any()


def changed(change):
    content = as_coco(TRAIN)
    for entry in content["annotations"]:
        entry["bbox"] = change(np.array(entry["bbox"], float)).tolist()
    return content


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.json", changed(lambda x: x / [80, 40, 80, 40]), "shares of the image"),
        ("a.json", changed(lambda x: 3 * x), "far outside their images"),
        ("a.json", changed(lambda x: np.r_[x[:2], x[:2] + x[2:]]), "corners in place of widths"),
        ("a.json", changed(lambda x: x * np.nan), "not finite"),
        ("a.json", as_coco(TRAIN) | {"categories": []}, "no category has the id 90"),
        ("a.json", as_coco(TRAIN) | {"images": as_coco(TRAIN)["images"][1:]}, "no image has the id 3"),
        ("a.json", json.dumps(as_coco(TRAIN)).replace('"width": 80', '"width": 160'), "80×40 pixels.*for 160×40"),
        ("a.json", json.dumps(as_coco(TRAIN))[:-9], r"cannot read .*a\.json as COCO"),
        ("labels/s0_0.txt", "0 20 20 12 12", "look like pixels"),
        ("labels/s0_0.txt", "0 .5 .5", "not a class and four numbers"),
        ("s0_0.xml", "<annotation><object></annotation>", "as Pascal VOC: mismatched tag"),
        ("data.yaml", "names: [a", "as YOLO's"),
    ],
)
def test_wrong_units_and_damage_are_refused_with_the_cause(tmp_path, name, content, cause):
    write(save(tmp_path, TRAIN) / name, content if isinstance(content, str) else json.dumps(content))
    yolo(tmp_path, TRAIN if name == "data.yaml" else [])
    with pytest.raises(PyrosetError, match=cause):
        load(tmp_path)


@pytest.mark.parametrize(
    ("boxes", "cause"),
    [
        ([[30, 20, 12, 12]] * 6, "widths and heights"),
        ([[0.1, 0.2, 0.5, 1]] * 6, "shares of the image"),
        ([[0, 0, 9, 9]] * 5, "6 images but 5 boxes"),
        ([0, 0, 9, 9], r"shape \[N, 4\]"),
        ([[0, 0, 9, None]] * 6, "finite"),
        ([["a"] * 4] * 6, "must be numbers"),
    ],
)
def test_boxes_from_python_are_refused_with_the_cause(boxes, cause):
    with pytest.raises(PyrosetError, match=cause):
        with_boxes(as_samples([TRAIN[0].pixels] * 6), boxes)


def test_too_many_boxes_are_refused_before_any_is_read():
    with pytest.raises(PyrosetError, match="the limit is 10,000 an image"):
        with_boxes(as_samples([Image.new("L", (9, 9))] * (MAX_BOXES + 1)), [[0, 0, 9, 9]] * (MAX_BOXES + 1))


def test_a_missing_image_is_told_of_and_gets_no_namesake(tmp_path):
    roboflow_yolo(tmp_path / "yolo")
    (tmp_path / "yolo/train/images/s0_1.png").unlink()
    content = as_coco(TRAIN)
    for image, folder in zip(content["images"], ("monday", "monday", "tuesday"), strict=True):
        image["file_name"] = f"C:\\photos\\{folder}\\{image['file_name']}"
    save(tmp_path / "coco/monday", TRAIN[:1])
    save(tmp_path / "coco/tuesday", TRAIN[1:])
    for source in (tmp_path / "yolo", coco(tmp_path / "coco/a.json", content)):
        with pytest.warns(PyrosetWarning, match="boxes of 1 image that cannot be found"):
            assert_holds(load(source).train, TRAIN[::2])


def test_class_folders_with_boxes_are_ambiguous(tmp_path):
    for name, drawn in zip(("cat", "dog"), (TRAIN, SPLITS["val"]), strict=True):
        voc(save(tmp_path / name, drawn), drawn)
    with pytest.raises(PyrosetError, match=r"folders cat, dog, or those of the boxes.*\*\.xml' for the boxes"):
        load(tmp_path)
    with pytest.warns(PyrosetWarning, match="passed over 5"):
        assert load(tmp_path, class_depth=1).classes == ["cat", "dog"]
    assert load(tmp_path / "**/*.xml").classes == CLASSES


def test_two_files_for_one_image_are_ambiguous_and_captions_are_no_boxes(tmp_path):
    coco(save(tmp_path / "set", TRAIN) / "old.json", TRAIN)
    coco(tmp_path / "set/new.json", TRAIN)
    with pytest.raises(PyrosetError, match=r"both .*new\.json and .*old\.json annotate"):
        load(tmp_path / "set")
    write(save(tmp_path / "captioned/cat", TRAIN) / "s0_0.txt", "A cat on a mat, asleep.")
    with pytest.warns(PyrosetWarning, match="passed over 1"):
        assert not load(tmp_path / "captioned").has_boxes


def test_any_detectors_output_gives_the_same_boxes(tmp_path):
    numbered = [x._replace(name=f"{n:06}") for n, x in enumerate(ALL, 7)]
    images, drawn = read_inputs([str(save(tmp_path / "photos", numbered))]), numbered[1:]
    results = [x | {"image_id": 8 + (x["image_id"] - 3) // 5, "score": 0.9} for x in as_coco(drawn)["annotations"]]
    lines = (f"{x.name}.png;{';'.join(map(str, box))}\n" for x in drawn for box in x.boxes)
    for output in (
        coco(tmp_path / "coco.json", drawn),
        write(tmp_path / "results.json", json.dumps(results)),
        yolo(tmp_path / "runs/labels", drawn, after=" 0.93"),
        yolo(tmp_path / "tracks", drawn, after=" 0.93 17"),
        yolo(tmp_path / "polygons", drawn, as_polygons=True, after=" 0.93"),
        voc(tmp_path / "xml", drawn),
        write(tmp_path / "boxes.csv", "filename;xmin;ymin;xmax;ymax\n" + "".join(lines)),
    ):
        assert_holds(boxes_in(str(output), images).labelled(np.array(listed(drawn)[1])), drawn)
        with pytest.warns(PyrosetWarning, match="boxes for these images"):
            assert not len(boxes_in(str(output), images[:1]))
    with pytest.raises(PyrosetError, match=r"no COCO, YOLO or Pascal VOC boxes for these images"):
        boxes_in(str(voc(tmp_path / "others", ALL)), images)


def test_a_detectors_output_in_the_set_is_not_its_annotations(tmp_path):
    ultralytics(tmp_path)
    write(
        tmp_path / "predictions.json", json.dumps([x | {"image_id": "s0_0"} for x in as_coco(ALL * 2)["annotations"]])
    )
    yolo(tmp_path / "runs/detect/labels", ALL, after=" 0.5")
    assert_holds(load(tmp_path).train, TRAIN)
    with pytest.raises(PyrosetError, match="give it as --boxes"):
        load(tmp_path / "predictions.json")


def test_each_folder_has_its_own_list_of_classes_and_each_image_its_own_format(tmp_path):
    val = SPLITS["val"]
    write(yolo(save(tmp_path / "train", TRAIN), TRAIN[:1]) / "classes.txt", "\n".join(CLASSES))
    voc(tmp_path / "train", TRAIN[1:])
    write(yolo(save(tmp_path / "val", val), val) / "classes.txt", "\n".join(CLASSES[::-1]))
    assert_holds((found := load(tmp_path)).train, TRAIN)
    assert found.part("val").labels[:3].tolist() == CLASSES[::-1]


@pytest.mark.parametrize("above", ["train", "test_project"])
def test_frames_of_one_name_keep_their_own_boxes_wherever_the_set_lies(tmp_path, above):
    frames = {split: [x._replace(name=f"frame_{n}") for n, x in enumerate(own)] for split, own in SPLITS.items()}
    for number, (split, drawn) in enumerate(frames.items()):
        root = tmp_path / above
        coco(save(root / "beside" / split, drawn) / "_annotations.coco.json", drawn)
        coco(root / f"tasks/task{number}/annotations/instances_default.json", drawn)
        save(root / f"tasks/task{number}/images/default", drawn)
        coco(root / f"named/annotations/{'instances_' * (not number)}{split}.json", drawn)
        save(root / "named" / split, drawn)
        yolo(save(root / "yolo" / split, drawn), drawn)
    write(root / "yolo/data.yaml", f"train: train\nval: val\ntest: test\nnames: {CLASSES}")
    assert_holds(load(root / "tasks"), ALL)
    for name in ("beside", "named", "yolo"):
        assert_holds(load(root / name).part("val"), SPLITS["val"])


def test_boxes_never_go_to_a_namesake(tmp_path):
    roboflow_yolo(tmp_path / "set")
    (tmp_path / "set/train/images/s0_1.png").rename(tmp_path / "set/val/images/s0_1.png")
    with pytest.warns(PyrosetWarning, match="cannot be found"):
        assert_holds(load(tmp_path / "set").part("val"), SPLITS["val"])
    table = write(tmp_path / "boxes.csv", "file,x1,y1,x2,y2\nfirst/s0_0.png,0,0,9,9\n")
    save(tmp_path / "first", TRAIN)
    assert len(boxes_in(str(table), read_inputs([str(save(tmp_path / "copy", TRAIN))]))) == 1
    second = save(tmp_path / "second", [x._replace(pixels=~x.pixels) for x in TRAIN])
    with pytest.raises(PyrosetError, match="boxes for these images"):
        boxes_in(str(table), read_inputs([str(second)]))


def test_poses_need_to_be_called_so(tmp_path):
    images = read_inputs([str(save(tmp_path / "photos", TRAIN))])
    folder = yolo(tmp_path / "found", TRAIN, after=" 0.5 0.5 2" * 4)
    with pytest.raises(PyrosetError, match="poses or polygons"):
        boxes_in(str(folder), images)
    write(folder / "data.yaml", "names: [a]\nkpt_shape: [4, 3]")
    np.testing.assert_allclose(boxes_in(str(folder), images).boxes, listed(TRAIN)[2], atol=1e-6)


def test_class_folders_stay_so_beside_files_that_only_resemble_boxes(tmp_path):
    for name in ("cat", "dog"):
        write(save(tmp_path / name, TRAIN) / "s0_0.txt", "A pet on a mat, asleep.")
    write(tmp_path / "labels.txt", "cat\ndog")
    write(tmp_path / "data.yaml", "camera: 2")
    write(tmp_path / "about.json", '{"categories": [], "image_id": 1, "category_id": 1, "bbox": null}')
    with pytest.warns(PyrosetWarning, match="passed over"):
        assert load(tmp_path).classes == ["cat", "dog"]


def test_roboflows_copies_of_a_photo_are_a_group(tmp_path):
    copies = [x._replace(name=f"p{n // 2}_jpg.rf.{n}") for n, x in enumerate(ALL[:4])]
    voc(save(tmp_path, copies), copies)
    assert np.unique(clean(load(tmp_path)).group_ids, return_counts=True)[1].tolist() == [8, 8]
