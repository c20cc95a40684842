"""Models that scikit-learn fits and skl2onnx exports."""

import numpy as np
import pytest
from one_node import assert_same, run_onnxruntime, run_upflow, strings
from skl2onnx import to_onnx
from sklearn import ensemble, impute, linear_model, neighbors, pipeline, preprocessing, svm, tree
from sklearn.feature_extraction import text

FEATURES = np.random.default_rng(7).normal(size=(90, 4)).astype(np.float32)
SIGNAL = FEATURES[:, 0] + FEATURES[:, 1] * FEATURES[:, 2]
TWO_CLASSES = (SIGNAL > 0) * 5 + 2
THREE_CLASSES = np.array(["low", "middle", "high"])[np.digitize(SIGNAL, [-0.5, 0.5])]
WITH_GAPS = np.where(FEATURES > 1, np.nan, FEATURES)


def export(estimator, data, target=None, **options):
    return to_onnx(
        estimator.fit(data[:60], None if target is None else target[:60]), data[:1], target_opset=18, **options
    )


@pytest.mark.parametrize("labels", [TWO_CLASSES, THREE_CLASSES], ids=["two", "three"])
@pytest.mark.parametrize(
    "classifier",
    [
        tree.DecisionTreeClassifier(random_state=0),
        ensemble.RandomForestClassifier(7, random_state=0),
        ensemble.GradientBoostingClassifier(n_estimators=5, random_state=0),
        pipeline.make_pipeline(preprocessing.StandardScaler(), linear_model.LogisticRegression()),
        neighbors.KNeighborsClassifier(),
    ],
    ids=lambda each: type(each).__name__,
)
def test_a_classifier_gives_its_labels_and_a_tensor_of_probabilities(upflow, tmp_path, classifier, labels):
    found = run_upflow(upflow, tmp_path, export(classifier, FEATURES, labels), {"X": FEATURES})
    assert list(found[0]) == list(classifier.predict(FEATURES))
    assert_same(found[1:], [classifier.predict_proba(FEATURES).astype(np.float32)])


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    ("estimator", "data", "target"),
    [
        (svm.SVC(), FEATURES, TWO_CLASSES),
        (svm.SVC(kernel="poly"), FEATURES, THREE_CLASSES),
        (svm.SVC(kernel="linear", probability=True, random_state=0), FEATURES, TWO_CLASSES),
        (svm.SVC(kernel="sigmoid", probability=True, random_state=0), FEATURES, THREE_CLASSES),
        (svm.LinearSVC(), FEATURES, THREE_CLASSES),
        (svm.SVR(), FEATURES, SIGNAL),
        (svm.OneClassSVM(), FEATURES, None),
        (linear_model.Ridge(), FEATURES, FEATURES[:, :2] ** 2),
        (ensemble.ExtraTreesRegressor(5, random_state=0), FEATURES, FEATURES[:, :2] ** 2),
        (ensemble.GradientBoostingRegressor(n_estimators=5, random_state=0), FEATURES, SIGNAL),
        (pipeline.make_pipeline(impute.SimpleImputer(), preprocessing.Normalizer()), WITH_GAPS, None),
        (preprocessing.Binarizer(threshold=0.3), FEATURES, None),
        (preprocessing.OneHotEncoder(sparse_output=False), strings(THREE_CLASSES.reshape(-1, 1)), None),
        (preprocessing.OrdinalEncoder(), strings(THREE_CLASSES.reshape(-1, 1)), None),
    ],
    ids=lambda each: type(each).__name__,
)
def test_matches_onnx_runtime(upflow, tmp_path, estimator, data, target):
    model = export(estimator, data, target, options={"zipmap": False} if isinstance(estimator, svm.SVC) else None)
    # Support vectors lie exactly on a boundary, so only unseen rows are compared.
    inputs = {"X": data[60:]}
    for device in ("reference", "cpu"):
        assert_same(run_upflow(upflow, tmp_path, model, inputs, device), run_onnxruntime(model, inputs))


@pytest.mark.parametrize("labels", [TWO_CLASSES, THREE_CLASSES], ids=["two", "three"])
def test_a_forest_tells_the_leaf_that_each_row_reaches(upflow, tmp_path, labels):
    forest = ensemble.RandomForestClassifier(3, random_state=0)
    model = export(forest, FEATURES, labels, options={"decision_leaf": True, "zipmap": False})
    np.testing.assert_array_equal(run_upflow(upflow, tmp_path, model, {"X": FEATURES})[2], forest.apply(FEATURES))


def test_neighbours_are_found_through_pairwise_distances(upflow, tmp_path):
    regressor = neighbors.KNeighborsRegressor(3)
    model = export(regressor, FEATURES, SIGNAL, options={"optim": "cdist"})
    assert "CDist" in [node.op_type for node in model.graph.node]
    found = run_upflow(upflow, tmp_path, model, {"X": FEATURES}, "cpu")
    assert_same(found, [regressor.predict(FEATURES).astype(np.float32).reshape(-1, 1)])


@pytest.mark.parametrize(
    "vectorizer",
    [
        text.CountVectorizer(),
        text.CountVectorizer(stop_words=["the", "of"], binary=True),
        text.TfidfVectorizer(ngram_range=(1, 2)),
        text.TfidfVectorizer(analyzer="char", ngram_range=(2, 3)),
    ],
    ids=["counts", "stop words", "pairs", "characters"],
)
def test_a_text_pipeline_classifies_as_in_onnx_runtime(upflow, tmp_path, vectorizer):
    random = np.random.default_rng(3)
    words = ["The", "of", "cat", "Dog,", "sat", "ran!", "far", "a", "mat", "42"]
    documents = strings([" ".join(random.choice(words, random.integers(1, 9))) for _ in THREE_CLASSES])
    classifier = pipeline.make_pipeline(vectorizer, linear_model.LogisticRegression())
    # ONNX Runtime needs the locale to be installed.
    options = {linear_model.LogisticRegression: {"zipmap": False}, type(vectorizer): {"locale": "C.UTF-8"}}
    model = export(classifier, documents, THREE_CLASSES, options=options)
    assert "Tokenizer" in [node.op_type for node in model.graph.node]
    inputs = {"X": documents[60:]}
    assert_same(run_upflow(upflow, tmp_path, model, inputs, "cpu"), run_onnxruntime(model, inputs))
