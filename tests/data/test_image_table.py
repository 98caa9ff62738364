"""Tables of images as data sets are really published."""

import os

import pytest

from pyroset import PyrosetError, PyrosetWarning
from pyroset.data.location import Location
from pyroset.data.reading import Reading
from pyroset.data.sources import read_inputs, read_labelled
from tests.data.folders import save_tree


def load(folder, content, files="1.png 2.jpg", name="list.csv", **options):
    save_tree(folder, *files.split())
    (folder / name).write_text(content.replace(" / ", "\n"), encoding="utf-8")
    data = Location.of(str(folder / name), **options).load()
    images = data
    return [f"{os.path.relpath(x, folder)} {label}" for x, label in zip(images.names(), images.labels, strict=True)]


@pytest.mark.parametrize(
    "content",
    [
        "filename,class / 1.png,cat / 2.jpg,dog",
        "image,labels / 1.png,cat / 2.jpg,dog",
        "id,label / 1,cat / 2,dog",
        "Image ID;Species / 1;cat / 2;dog",
        ",file_name,Category / 0,1.png,cat / 1,2.JPG,dog",
        "id,image_path,target / 2,1.png,cat / 1,2.jpg,dog",
        "source,filename,label / zoo,1.png,cat / zoo,2.jpg,dog",
        "specimen,weight,label / 1.png,4,cat / 2.jpg,9,dog",
        "filename,class_id,class_name / 1.png,0,cat / 2.jpg,1,dog",
        "filename, cat, dog / 1.png, 1, 0 / 2.jpg, 0, 1",
        "image_id,age,cat,dog,owl / 1,4,1.0,0.0,0.0 / 2,9,0.0,1.0,0.0",
        "file;cat;dog / 1.png;TRUE;FALSE / 2.jpg;FALSE;TRUE",
        "Images /  / path,label / 1.png,cat / 2.jpg,dog",
        "Source,the zoo / Name,pets / filename,class / 1.png,cat / 2.jpg,dog",
        "file,label,class / 1.png,cat,7 / 2.jpg,dog,7",
        "file,x,y,target / 1.png,3,4,cat / 2.jpg,5,6,dog",
        "file,weight,target / 1.png,3,cat / 2.jpg,5,dog",
        "id,label / 1.0,cat / 002,dog",
        "path,label / /kaggle/input/pets/1.png,cat / /kaggle/input/pets/2.jpg,dog",
        "path,label / C:\\pets\\1.png,cat / C:\\pets\\2.jpg,dog",
        "File,, / filename,cat,dog / 1.png,1,0 / 2.jpg,0,1",
    ],
)
def test_the_columns_are_found(tmp_path, content):
    assert load(tmp_path, content) == ["1.png cat", "2.jpg dog"]


@pytest.mark.parametrize(
    ("name", "content", "files", "expected"),
    [
        ("a.csv", "id,label / 1,cat / 2.png,dog", "in/1.jpg in/1.txt in/2.png", "in/1.jpg in/2.png"),
        ("a.csv", "id,label / v1.2,cat / 2,dog", "in/in/v1.2.jpg in/in/2.png", "in/in/v1.2.jpg in/in/2.png"),
        ("a.csv", "id,label / x\\1,cat / x/2,dog", "in/x/1.png in/x/2.png in/y/1.png", "in/x/1.png in/x/2.png"),
        ("a.csv", "id,label / 1,cat / 2,dog", "one/1.png two/2.png", "one/1.png two/2.png"),
        ("a.csv", "folder,file,label / cat,0.png,dog / dog,0.png,cat", "cat/0.png dog/0.png", "cat/0.png dog/0.png"),
        (
            "a.csv",
            "id,label,set / 1,a,train / 1,a,test / 2,a,test",
            "train/1.png train/2.png test/1.png",
            "train/1.png test/1.png 2",
        ),
        ("a.csv", "id,label,set / 1,a,train / 2,a,test", "train/1.png train/2.png", "train/1.png train/2.png"),
        ("a.csv", "id,label / 1,a / 2,a / 3,a", "1.png in/1.png in/2.png in/3.png", "in/1.png in/2.png in/3.png"),
        ("a.csv", "Bild,label / 1.png,photo", "1.png", "1.png"),
        ("a.csv", "path,filename,label / b,0.png,a", "a/0.png b/0.png", "b/0.png"),
        ("a.csv", "filename,path,label / 0.png,b/0.png,a", "a/0.png b/0.png", "b/0.png"),
        ("a.csv", "image_id,location,label / 1,in/2.png,a", "in/1.png in/2.png", "in/2.png"),
        ("a.csv", "id,mask,photo_file_1,label / 1,m/1.png,2.png,a", "m/1.png 1.png 2.png", "2.png"),
        ("a.csv", "url,local,label / http://zoo.test/1.png,2.png,a", "1.png 2.png", "2.png"),
        ("a.csv", "id,image,choice / 1,/data/local-files/?d=in%2F2.png,a", "1.png in/2.png", "in/2.png"),
        ("a.csv", "id,image,choice / 1,/data/upload/3/0a1b2c3d-2.png,a", "in/1.png in/2.png", "in/2.png"),
        ("a.csv", "id,image,choice / 1,/data/upload/3/0a1b2c3d-2.png,a", "2.png 0a1b2c3d-2.png", "0a1b2c3d-2.png"),
        ("a.csv", "id,ocr,choice / 1,https://zoo.test/x/2.png?key=a/1.png,a", "1.png 2.png", "2.png"),
        (
            "a.csv",
            "image,label / s3://zoo/a/1.png,b / s3://zoo/b/1.png,a",
            "in/a/1.png in/b/1.png",
            "in/a/1.png in/b/1.png",
        ),
        ("a.csv", "id,label / 1,cat / 2,dog", "train/1.png train/2.png test/1.png", "train/1.png train/2.png"),
        ("a.csv", "id,label,set / 1,cat,train / 1,dog,test", "train/1.png test/1.png", "train/1.png test/1.png"),
        ("train.csv", "id,label / 1,cat / 2,dog", "train/1.png test/1.png test/2.png", "train/1.png 2"),
        ("a.csv", "id,label / 1.png,cat / 2.png,dog", "1.png masks/2.png", "1.png 2.png"),
        ("a.csv", "id,label / 1,cat / 2,dog", "images/1.png masks/1.png masks/2.png", "images/1.png 2"),
        ("a.csv", "id,label / 7,cat / 07,dog", "in/7.png in/07.png", "in/7.png in/07.png"),
        ("a.csv", "id,label / 7,cat / 8,dog", "in/0007.png in/0008.png", "in/0007.png in/0008.png"),
        ("testLabels.csv", "id,label / 1,cat", "train/1.png test/1.png", "test/1.png"),
    ],
)
def test_the_files_are_found(tmp_path, name, content, files, expected):
    assert [row.split()[0] for row in load(tmp_path, content, files, name)] == expected.split()


@pytest.mark.parametrize(
    ("content", "files", "cause"),
    [
        ("id,label / 1,cat", "day/1.png night/1.png", "1 could be .*day/1.png or .*night/1.png"),
        ("id,label / 1,cat", "1.jpg 1.png", "1 could be"),
        ("id,label / 1,cat / 1,dog", "cat/1.png dog/1.png", "1 could be .*--path-column label/file"),
        ("id,label / 1,dog / 2,cat", "cat/1.png cat/2.png dog/1.png", "1 could be"),
        ("id,image,label / 1,http://zoo.test/a.png,cat", "1.png", "column 'image'.*--path-column"),
        ("id,filename,label / 1,gone,cat", "1.png", "column 'filename'"),
        ("left,right,label / 1.png,2.png,cat", "1.png 2.png", "any of left, right; name one with --path-column"),
        ("image,label / s3://a/x/1.png,cat / s3://a/y/1.png,dog", "1.png", "1.png could be s3://a/x/1.png or s3://a/y"),
        ("id,label,set / 1,a,train / 2,a,test", "train/1.png train/2.png test/2.png", "2 could be"),
        ("path,label / /far/test/1.png,a", "train/1.png", "none of the files"),
        ("folder,file,label / day1,1.png,a", "day2/1.png", "column 'folder/file', such as day1/1.png"),
        ("id,label,train_test / 1,a,0 / 2,a,1", "1.png 2.png", "line 2: split must be"),
        ("id,label,is_test / 1,a,oui / 2,a,non", "1.png 2.png", "line 2: split must be"),
        ("number,label / 1,cat", "1.png", "no column of paths; name one of number, label with --path-column"),
        ("id,cracked,dirty / 1,1,0 / 2,0,0", "1.png 2.png", "line 3: none of cracked, dirty is set.*--label-column"),
        ("id,label / 1,cat / 2,NA", "1.png 2.png", "'NA' could be a class or no label"),
        ("id,label / 1,EU / 2,N/A", "1.png 2.png", "'N/A' could be a class or no label"),
        ("id,label / 1,1 / 2,NA", "1.png 2.png", "line 3: 'NA' could be a class or no label; give --missing NA"),
        ('id,label / 1,"cat" / 2,NA', "1.png 2.png", "'NA' could be a class or no label"),
        ("id,label / 1,a / 1,a / 1,a / 2,null", "1.png 2.png", "'null' could be a class or no label"),
        ("id,label,is_valid / 1,a,1 / 1,a,1 / 2,a,0", "1.png 2.png", "may not mean validation.*--split-by none"),
        ("id,label,a,b / 1,a,train,test / 2,a,test,train", "1.png 2.png", "splits could be in any of a, b"),
        ("id,label,partition / 1,a,0 / 2,a,2", "1.png 2.png", "line 2: split must be"),
        ("id,label / 7,cat", "8.png", "none of the files in its column 'id', such as 7"),
        ("id,age,sex / 1,4,f", "1.png", "any of age, sex; name one with --label-column"),
        ("id,class,species / 1,bird,wren / 2,bird,owl", "1.png 2.png", "any of class, species"),
        ("id,x,y,animal / 1,3,4,cat / 2,5,6,dog", "1.png 2.png", "any of x, y, animal"),
        ("id,cat,dog,tag / 1,1,0,old / 2,0,1,new", "1.png 2.png", "any of tag, cat, dog"),
        ("id,animal,blurry,flipped / 1,cat,0,0 / 2,dog,0,1", "1.png 2.png", "any of animal, blurry, flipped"),
        ("id,label,width / 1,,12", "1.png", "its column 'label' is empty"),
        ("id,label,subset / 1,a,train / 1,a,test / 1,a,ignore", "1.png", "line 4: split must be"),
        ("1.png,cat / 2.png,dog", "1.png 2.png", "needs a header row"),
        ("Scan Index,Finding,Age / 1.png,a,30", "1.png", "any of Finding, Age"),
        ("id,cat,dog / 1,1,0 / 2,1,1", "1.png 2.png", "line 3: both cat and dog are set"),
    ],
)
def test_a_table_with_two_readings_is_refused(tmp_path, content, files, cause):
    with pytest.raises(PyrosetError, match=cause):
        load(tmp_path, content, files)


def test_the_label_column_can_be_named_and_predict_needs_none(tmp_path):
    assert load(tmp_path, "id,age,Kind / 1,4,cat / 2,9,dog", label_column="kind") == ["1.png cat", "2.jpg dog"]
    assert len(read_inputs([str(tmp_path / "list.csv")]).identified()) == 2
    with pytest.raises(PyrosetError, match="no column 'breed'; it has id, age, Kind"):
        Location(str(tmp_path / "list.csv"), label_column="breed").load()


def test_the_path_columns_can_be_named(tmp_path):
    files, expected = "cat/1.png dog/1.png", ["cat/1.png cat", "dog/1.png dog"]
    assert load(tmp_path, "number,label / 1,cat / 1,dog", files, path_column="label/number") == expected
    assert len(read_inputs([str(tmp_path / "list.csv")], "label/number").identified()) == 2


@pytest.mark.parametrize(
    ("content", "missing"),
    [
        ("id,label / 1,none / 2,NaN", None),
        ("id,label / 1,none / 2,\u200b", None),
        ("id,label / 1,none / 2,NA", "NA"),
        ("id,label / 1,none / 2,?", "?"),
        ("id,none,dog / 1,1,0 / 2,0,0", "0"),
    ],
)
def test_a_row_with_no_label_is_left_out_and_counted(tmp_path, content, missing):
    with pytest.warns(PyrosetWarning, match="left out 1 image with no class"):
        assert load(tmp_path, content, missing=missing) == ["1.png none"]


@pytest.mark.parametrize(
    ("cells", "missing", "expected"),
    [("EU NA", "", "EU NA"), ("1 NaN", "", "1 NaN"), ("1.0 20.0", None, "1 20"), ("1.0 1.10", None, "1.0 1.10")],
)
def test_labels_are_the_names_that_were_meant(tmp_path, cells, missing, expected):
    rows = load(tmp_path, "id,label / 1,{} / 2,{}".format(*cells.split()), missing=missing)
    assert [row.split()[1] for row in rows] == expected.split()


def test_na_is_a_class_where_it_is_as_common_as_one(tmp_path):
    with pytest.warns(PyrosetWarning, match="is taken as a class; if it means no label, give --missing NA"):
        assert load(tmp_path, "id,label / 1,EU / 2,NA") == ["1.png EU", "2.jpg NA"]


def test_dummy_columns_do_not_beat_a_column_of_names(tmp_path):
    content = "id,dx,m,f / 1,mole,1,0 / 2,mole,0,1 / 2,wart,0,1"
    with pytest.raises(PyrosetError, match="any of dx, m, f; name one with --label-column, or one-hot ones"):
        load(tmp_path, content)
    assert load(tmp_path, content, label_column="m/f") == ["1.png m", "2.jpg f", "2.jpg f"]


@pytest.mark.parametrize("last", [",2,1", "Total,2,1", "3 images,2,1"])
def test_a_row_of_totals_is_passed_over_and_counted(tmp_path, last):
    with pytest.warns(PyrosetWarning, match="passed over 1 row with no path in .*, such as line 5"):
        rows = load(tmp_path, f"file,cat,dog / 1.png,1,0 / 2.jpg,0,1 / 1.png,1,0 / {last}")
    assert rows == ["1.png cat", "2.jpg dog", "1.png cat"]


@pytest.mark.filterwarnings("ignore:.*each list is one class")
@pytest.mark.parametrize(
    ("content", "cause", "column", "expected"),
    [
        ("id,level / 1,3 / 2,0", "no label column", "level", ["1.png 3", "2.jpg 0"]),
        ("Image,Id / 1.png,w / 2.jpg,w", "no label column", "Id", ["1.png w", "2.jpg w"]),
        ("id,tags / 1,haze wood", "several labels", "tags", ["1.png haze wood"]),
        ("id,labels / 1,a / 2,b / 2,a b", "several labels.*'a b'", "labels", ["1.png a", "2.jpg b", "2.jpg a b"]),
    ],
)
def test_a_guess_at_the_labels_is_refused_until_the_column_is_named(tmp_path, content, cause, column, expected):
    with pytest.raises(PyrosetError, match=f"{cause}.*--label-column '{column}'"):
        load(tmp_path, content)
    assert load(tmp_path, content, label_column=column) == expected


@pytest.mark.parametrize("titles", ["X Y", "target clutter", "photo drawing", "index thumb"])
def test_one_hot_columns_may_have_any_names(tmp_path, titles):
    first, second = titles.split()
    assert load(tmp_path, f"file,{first},{second} / 1.png,1,0 / 2.jpg,0,1") == [f"1.png {first}", f"2.jpg {second}"]


@pytest.mark.parametrize(
    ("content", "held_out"),
    [
        ("file,label,is_valid / 1.png,a,False / 2.png,a,True", "val"),
        ("file,label,is_train / 1.png,a,1 / 2.png,a,0", "test"),
        ("file,label,Usage / 1.png,a,Training / 2.png,a,PublicTest", "test"),
        ("file,label / train/1.png,a / test/2.png,a", "test"),
        ("file,label / 1.png,a / 2.png,a", "test"),
        ("file,label,is_test / 1.png,a,no / 2.png,a,yes", "test"),
        ("file,label,is_train,is_val,is_test / 1.png,a,1,0,0 / 2.png,a,0,1,0", "val"),
        ("file,label,used_for_training / 1.png,a,Y / 2.png,a,N", "test"),
        ("file,label,tags / 1.png,a,train / 2.png,a,held-out", "test"),
        ("file,label,mode / 1.png,a, / 2.png,a,val", "val"),
        ("file,label,holdout / 1.png,a,FALSE / 2.png,a,TRUE", "test"),
        ("file,label,origin / 1.png,a,train2017 / 2.png,a,val2017", "val"),
        ("file,label,stage / 1.png,a,seg_train / 2.png,a,seg_test", "test"),
        ("file,label,status,part / 1.png,a,valid, / 2.png,a,valid,test", "test"),
    ],
)
def test_the_splits_are_found(tmp_path, content, held_out):
    load(tmp_path, content, "train/1.png test/2.png")
    data = Location(str(tmp_path / "list.csv")).load()
    assert [os.path.basename(x) for x in data.train.names() + data.part(held_out).names()] == ["1.png", "2.png"]
    assert len(data.train) == 1


@pytest.mark.parametrize(
    ("column", "split_by"),
    [("status valid valid", None), ("status valid invalid", None), ("is_valid 1 1", None), ("split 0 1", "none")],
)
def test_a_column_that_only_sounds_like_splits_is_none(tmp_path, column, split_by):
    load(tmp_path, "file,label,{} / 1.png,a,{} / 2.jpg,a,{}".format(*column.split()), split_by=split_by)
    assert read_labelled(str(tmp_path / "list.csv"), Reading(split_by=split_by)).splits.tolist() == ["", ""]


@pytest.mark.parametrize(
    "names", ["train test", "trainlabels testlabels", "train test_with_labels", "labels test_labels", "train/a test/a"]
)
def test_tables_of_a_glob_are_split_by_their_names_and_fit_says_so(tmp_path, names, caplog):
    for name, file in zip(names.split(), ("1.png", "2.png"), strict=True):
        (path := tmp_path / f"{name}.csv").parent.mkdir(exist_ok=True)
        load(path.parent, f"file,label / {file},cat", file, path.name)
    with caplog.at_level("INFO", "pyroset"):
        data = Location(str(tmp_path / "**/*.csv")).load()
    assert [os.path.basename(x) for x in (*data.train.names(), *data.part("test").names())] == ["1.png", "2.png"]
    assert len(data.train) == 1
    assert "the splits come from the names of" in caplog.text


@pytest.mark.parametrize(
    ("tables", "cause"),
    [
        ({"sample_submission": "file,label / 2.jpg,cat"}, "a competition's example"),
        ({"test": "file / 2.jpg"}, "lacks the labels of"),
        ({"test": "file,label / 2.jpg,", "more": "file,label / 2.jpg,cat"}, "lacks the labels of|none of the splits"),
    ],
)
def test_tables_beside_the_training_one_that_hold_no_split_are_left_out(tmp_path, tables, cause):
    load(tmp_path, "file,label / 1.png,cat", name="train.csv")
    for name, content in tables.items():
        (tmp_path / f"{name}.csv").write_text(content.replace(" / ", "\n"))
    with pytest.warns(PyrosetWarning, match=cause):
        assert Location(str(tmp_path / "*.csv")).load().names() == [str(tmp_path / "1.png")]


def test_numbered_test_images_are_not_looked_for_among_the_training_ones(tmp_path):
    with pytest.raises(PyrosetError, match="only among the training images"):
        load(tmp_path, "id,label / 1,cat", "train/1.png", "test.csv")


def test_files_near_the_table_come_before_namesakes_in_the_current_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(save_tree(tmp_path / "elsewhere", "1.png"))
    assert load(tmp_path / "data", "file,label / 1.png,cat", "images/1.png") == ["images/1.png cat"]


def test_a_folder_that_lacks_only_a_few_of_the_names_is_still_a_candidate(tmp_path):
    files = " ".join([*(f"train/{i}.png" for i in range(40)), *(f"test/{i}.png" for i in range(29))])
    with pytest.raises(PyrosetError, match="0 could be"):
        load(tmp_path, " / ".join(["id,label", *(f"{i},a" for i in range(30))]), files, "solution.csv")
