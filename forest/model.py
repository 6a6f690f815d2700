"""`Forest`, the one object that users predict with."""

import io
import os
from collections.abc import Callable
from dataclasses import replace
from types import MethodType
from typing import Any, BinaryIO, NoReturn, TypeVar, cast

import numpy as np

from forest._arrays import Array, Floats
from forest._runtime.files import StrPath, replacing
from forest._runtime.loading import Lazy
from forest.core.metadata import metadata_as_text, metadata_from_text
from forest.core.outline import Outline
from forest.describing import describe
from forest.explain.groups import Groups
from forest.explain.ranking import Direction, ReasonFinder
from forest.explain.reasons import Reasons
from forest.explain.to_shap import to_shap_explanation
from forest.inputs.description import describe_columns
from forest.inputs.reading import read_rows
from forest.predict.quantiles import QuantileScorer
from forest.predict.scorer import Scorer
from forest.predictor import Predictor
from forest.reports import CompressionReport
from forest.storage import container
from forest.summaries import html_table, one_line

Method = TypeVar("Method", bound=Callable[..., Any])


class _OptionalMethod:
    """A method that is absent from the models to which it does not apply."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._name = function.__name__

    def __get__(self, model: "Forest | None", owner: type) -> Any:
        if model is None:
            return self._function
        if self._name not in model._optional_methods:
            raise AttributeError(f"{model!r} has no {self._name}.")
        return MethodType(self._function, model)


def _optional(method: Method) -> Method:
    return cast(Method, _OptionalMethod(method))


class Forest:
    """A trained tree ensemble that is ready to predict.

    You get one from `forest.convert` or `forest.load`. It never changes, so any number
    of threads may use it at once. It has only the methods and attributes that apply to
    it: a regressor has no `predict_proba`, for example.

    In every method, X may be a NumPy array of any layout and real dtype, a list of
    rows, a SciPy sparse matrix, a pandas, Polars or Arrow table, a dict for one row, or
    a list of dicts. X is never modified. If both the model and X have column names, the
    columns are matched by name. A model on a GPU also takes an array that is on that
    GPU, and then returns a CuPy array.

    Examples
    --------
    >>> import forest
    >>> import pandas as pd
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> X = pd.DataFrame({"age": [20, 30, 60, 70], "visits": [1, 2, 1, 2]})
    >>> fitted = DecisionTreeClassifier().fit(X, ["no", "no", "yes", "yes"])
    >>> model = forest.convert(fitted)
    >>> model.predict(X).tolist()
    ['no', 'no', 'yes', 'yes']
    >>> model.predict_proba({"visits": 3, "age": 65}).tolist()
    [[0.0, 1.0]]
    """

    _predictor: Predictor
    # Copied from it, because one row feels each lookup.
    _outline: Outline
    _optional_methods: frozenset[str]
    _scorer: Lazy[Scorer]
    _n_jobs: int | None

    def __init__(self) -> None:
        raise TypeError("A Forest is made by forest.convert or forest.load.")

    def _start(self, predictor: Predictor) -> None:
        self._predictor, self._outline = predictor, predictor.outline
        self._optional_methods = predictor.optional_methods
        self._scorer, self._n_jobs = predictor.scorer, predictor.n_jobs

    @property
    def is_loaded(self) -> bool:
        """Whether the trees have been read. `load` leaves that to the first use."""
        return self._scorer.value is not None

    @property
    def classes_(self) -> Array | list[Array]:
        """The labels of a classifier; a list of them for several outputs."""
        classes = self._outline.task.class_labels
        if not classes:
            raise AttributeError(f"{self!r} has no classes_.")
        return classes[0] if len(classes) == 1 else list(classes)

    @property
    def compression_report_(self) -> CompressionReport:
        """Size and quality before and after, if `forest.compress` made the model."""
        if self._outline.compression is None:
            raise AttributeError(f"{self!r} has not been compressed.")
        return self._outline.compression

    @property
    def feature_names_in_(self) -> Array:
        """The names of the columns, if the model was trained with any."""
        names = self._outline.schema.column_names
        if names is None:
            raise AttributeError(f"{self!r} was trained without feature names.")
        return np.array(names, dtype=object)

    @property
    def n_features_in_(self) -> int:
        """The number of columns that the model takes."""
        return self._outline.schema.n_columns

    @property
    def n_trees(self) -> int:
        """The number of trees. A boosted model may have several in each round."""
        return self._outline.n_trees

    @property
    def n_nodes(self) -> int:
        """The number of splits and leaves in all trees."""
        return self._outline.n_nodes

    def predict(self, X: Any, *, base_margin: Any = None) -> Array:
        """Predict labels or values. An outlier detector gives -1 or, for inliers, 1.

        Parameters
        ----------
        base_margin : array-like of shape (n_rows,) or (n_rows, n_margins), optional
            Each row's offset on the scale of the margin, such as the log of its
            exposure. It replaces the starting value of an XGBoost model, and is added
            to a LightGBM or CatBoost model, as ``init_score`` and ``baseline`` are.

        Returns
        -------
        array of shape (n_rows,), or (n_rows, n_outputs) for several outputs
        """
        if base_margin is not None:
            return self._score_from(base_margin, X, "predict")
        # One row feels even the call of get.
        scorer = self._scorer.value or self._scorer.get()
        return scorer.score(X, "predict", self._n_jobs)

    def _score_from(self, base_margin: Any, X: Any, method: str) -> Array:
        scorer = self._predictor.base_margin_scorer.get()
        return scorer.score(X, method, base_margin, self._n_jobs)

    @_optional
    def predict_proba(
        self, X: Any, *, base_margin: Any = None
    ) -> Floats | list[Floats]:
        """Predict the probability of each class, in the order of `classes_`.

        `base_margin` is as in `predict`.

        Returns
        -------
        array of shape (n_rows, n_classes), or a list of them for several outputs
        """
        if base_margin is None:
            scorer = self._scorer.value or self._scorer.get()
            joined = scorer.score(X, "predict_proba", self._n_jobs)
        else:
            joined = self._score_from(base_margin, X, "predict_proba")
        return self._outline.task.by_target(joined)  # type: ignore[attr-defined]

    @_optional
    def decision_function(self, X: Any, *, base_margin: Any = None) -> Floats:
        """Return a boosted model's margin, or an outlier detector's shifted score.

        The shifted score is negative for outliers. `base_margin` is as in `predict`.

        Returns
        -------
        array of shape (n_rows,), or (n_rows, n_margins) for several margins
        """
        if base_margin is not None:
            return self._score_from(base_margin, X, "decision_function")
        scorer = self._scorer.value or self._scorer.get()
        return scorer.score(X, "decision_function", self._n_jobs)

    @_optional
    def score_samples(self, X: Any) -> Floats:
        """Score each row for an outlier detector: the lower, the more abnormal.

        Returns
        -------
        array of shape (n_rows,)
        """
        return self._scorer.get().score(X, "score_samples", self._n_jobs)

    @_optional
    def predict_quantiles(self, X: Any, quantiles: Any) -> Floats:
        """Predict quantiles from the training targets that share each row's leaves.

        Only a quantile forest has this method. A higher quantile is never below a
        lower one. They are not calibrated, so use `predict_interval` for a range that
        must hold a given share of rows.

        Parameters
        ----------
        quantiles : float or sequence of float
            Each is from 0 to 1.

        Returns
        -------
        array of shape (n_rows, n_quantiles), or (n_rows, n_outputs, n_quantiles)

        Examples
        --------
        >>> import forest
        >>> fitted = forest.ExtraTreesQuantileRegressor(max_samples_leaf=None)
        >>> model = forest.convert(fitted.fit([[0], [0], [0]], [10, 20, 30]))
        >>> model.predict_quantiles([[0]], [0.1, 0.5, 0.9]).tolist()
        [[10.0, 20.0, 30.0]]
        """
        scorer = cast(QuantileScorer, self._scorer.get())
        return scorer.quantiles(X, quantiles, self._n_jobs)

    @_optional
    def predict_interval(self, X: Any, coverage: float = 0.9) -> Floats:
        """Predict a range that holds the target for a given share of new rows.

        Only a quantile forest has this method. The ranges are calibrated on its
        out-of-bag rows. That assumes independent rows, and new rows that come from the
        same distribution as the training rows. The coverage is approximate, and is an
        average over all rows: it is not promised for any one row or group of rows.

        Parameters
        ----------
        coverage : float, default=0.9
            The share of rows, above 0 and below 1.

        Returns
        -------
        array of shape (n_rows, 2), or (n_rows, n_outputs, 2)
            The lower and the upper end.

        Raises
        ------
        ValueError
            If the model has no out-of-bag rows, or too few for this coverage.

        Examples
        --------
        >>> import numpy as np
        >>> import forest
        >>> X, noise = np.random.default_rng(0).normal(size=(2, 4000, 1))
        >>> y = (X + noise).ravel()
        >>> fitted = forest.RandomForestQuantileRegressor(
        ...     min_samples_leaf=20, random_state=0
        ... )
        >>> model = forest.convert(fitted.fit(X[:2000], y[:2000]))
        >>> low, high = model.predict_interval(X[2000:], coverage=0.8).T
        >>> print(np.mean((low <= y[2000:]) & (y[2000:] <= high)).round(1))
        0.8
        """
        scorer = cast(QuantileScorer, self._scorer.get())
        return scorer.interval(X, coverage, self._n_jobs)

    def apply(self, X: Any) -> Array:
        """Return the leaf that each row reaches, numbered as the source numbers it.

        Returns
        -------
        integer array of shape (n_rows, n_trees)
        """
        return self._scorer.get().score(X, "apply", self._n_jobs)

    @_optional
    def predict_per_tree(self, X: Any) -> Floats:
        """Return what each tree gives each row, before they are summed or averaged.

        That is a prediction or class probabilities in a forest, a term of the margin
        in a boosted model, and a path length in an outlier detector.

        Returns
        -------
        array of shape (n_rows, n_trees), or (n_rows, n_trees, n_values) if each leaf
        holds several values
        """
        return self._scorer.get().score(X, "predict_per_tree", self._n_jobs)

    @_optional
    def shap_values(self, X: Any, *, background: Any = None) -> Floats:
        """Return exact SHAP values for each column, and then the bias.

        They add up to the margin of a boosted model, the prediction or probability of
        an averaged forest, and the mean path length of an outlier detector. A binary
        classifier has one output, its second class.

        Parameters
        ----------
        background : rows in any form that X may take, optional
            The rows to compare with. The values are then interventional, and the bias
            is the mean output of these rows. By default they are path-dependent, and
            compare with the training rows.

        Returns
        -------
        array of shape (n_rows, n_columns + 1), or (n_rows, n_outputs, n_columns + 1)

        Raises
        ------
        UnsupportedModelError
            If the model has linear leaves, or neither node covers nor a background.
        ValueError
            If the background is empty or does not fit the model.

        Examples
        --------
        >>> import forest
        >>> from sklearn.tree import DecisionTreeRegressor
        >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 0, 0, 8]
        >>> model = forest.convert(DecisionTreeRegressor().fit(X, y))
        >>> model.shap_values([[1, 1]]).tolist()
        [[3.0, 3.0, 2.0]]
        >>> model.shap_values([[1, 1]], background=[[0, 1]]).tolist()
        [[8.0, 0.0, 0.0]]
        """
        rows = read_rows(X, self._outline.schema)
        shapley = self._predictor.explainer.get().against(background)
        values = shapley.values(rows, self._n_jobs)
        return values[:, 0] if values.shape[1] == 1 else values

    @_optional
    def shap_interaction_values(self, X: Any) -> Floats:
        """Return exact path-dependent SHAP interaction values.

        Each row of X gets a symmetric matrix, which sums along either axis to its
        `shap_values`. The diagonal holds the main effects, and then the bias. Pass
        ``values[:, :-1, :-1]`` to the plots of the `shap` package.

        Returns
        -------
        array of shape (n_rows, n_columns + 1, n_columns + 1)
            For several outputs, their axis comes second.

        Examples
        --------
        >>> import forest
        >>> from sklearn.tree import DecisionTreeRegressor
        >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 0, 0, 8]
        >>> model = forest.convert(DecisionTreeRegressor().fit(X, y))
        >>> model.shap_interaction_values([[1, 1]])[0].round(9).tolist()
        [[2.0, 1.0, 0.0], [1.0, 2.0, 0.0], [0.0, 0.0, 2.0]]
        """
        rows = read_rows(X, self._outline.schema)
        values = self._predictor.explainer.get().interactions(rows, self._n_jobs)
        return values[:, 0] if values.shape[1] == 1 else values

    @_optional
    def explain(
        self,
        X: Any,
        *,
        top: int = 3,
        output: int | None = None,
        label: Any = None,
        direction: Direction = "both",
        background: Any = None,
        groups: Groups | None = None,
    ) -> Reasons:
        """Explain each row's prediction by the columns with the largest SHAP values.

        Parameters
        ----------
        top : int, default=3
            The maximum number of reasons for each row.
        output : int, optional
            The output of `shap_values` to explain. By default it is the second class
            of a binary classifier, and the predicted class of any other. It is required
            for a model with several targets.
        label : optional
            The class to explain, as it appears in `classes_`, in place of `output`.
        direction : {"both", "up", "down"}, default="both"
            Keep only the reasons that raise, or that lower, the explained score. A row
            may then have fewer than `top` reasons.
        background : rows in any form that X may take, optional
            The rows to compare with, as in `shap_values`.
        groups : dict, optional
            Maps a column to the name of its reason, or to None to leave it out. Columns
            with the same name are summed. Any other column is a reason by itself.

        Returns
        -------
        Reasons
            Print it, or call its `to_frame` or `to_dict` method.

        Examples
        --------
        >>> import forest
        >>> from sklearn.tree import DecisionTreeClassifier
        >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], ["no", "no", "no", "yes"]
        >>> model = forest.convert(DecisionTreeClassifier().fit(X, y))
        >>> model.explain(
        ...     [[0, 1]], direction="down", background=[[1, 1]], groups={0: "income"}
        ... )
        row 0, effect on yes:
                  -1  income = 0
        """
        rows = read_rows(X, self._outline.schema)
        finder = ReasonFinder(
            self._predictor.explainer.get(),
            top=top,
            output=output,
            label=label,
            direction=direction,
            background=background,
            groups=groups,
        )
        return finder.find(rows, self._n_jobs)

    @_optional
    def shap_explanation(self, X: Any, *, background: Any = None) -> Any:
        """Return `shap_values` as a `shap.Explanation`, for that package's plots.

        This needs the `shap` package. `background` is as in `shap_values`.
        """
        explainer = self._predictor.explainer.get()
        rows = read_rows(X, self._outline.schema)
        return to_shap_explanation(explainer, rows, background, self._n_jobs)

    @_optional
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return a classifier's accuracy or a regressor's R², by scikit-learn."""
        from sklearn.metrics import accuracy_score, r2_score

        predictions = self.predict(X)
        if not hasattr(self, "classes_"):
            return float(r2_score(y, predictions, sample_weight=sample_weight))
        if predictions.ndim == 2 and np.asarray(y).shape == predictions.shape:
            # accuracy_score takes several targets only if each has two classes.
            is_right = (np.asarray(y) == predictions).all(axis=1)
            return float(np.average(is_right, weights=sample_weight))
        return float(accuracy_score(y, predictions, sample_weight=sample_weight))

    def fit(self, X: Any = None, y: Any = None, **options: Any) -> NoReturn:
        """Raise a TypeError. scikit-learn's tools only take objects that have `fit`."""
        raise TypeError(
            "A Forest is already trained and cannot be fitted. Fit the model that it "
            "came from, and convert that again."
        )

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_tags__(self) -> Any:
        from sklearn import utils

        schema, task = self._outline.schema, self._outline.task
        tags = utils.Tags(
            estimator_type=task.estimator_type,
            target_tags=utils.TargetTags(required=False),
            requires_fit=False,
        )
        if task.estimator_type == "classifier":
            tags.classifier_tags = utils.ClassifierTags()
        elif task.estimator_type == "regressor":
            tags.regressor_tags = utils.RegressorTags()
        columns = describe_columns(schema)
        tags.input_tags.allow_nan = all(column.allows_missing for column in columns)
        tags.input_tags.string = any(column.is_text for column in columns)
        tags.input_tags.categorical = any(
            column.categories or column.hashed for column in columns
        )
        tags.input_tags.sparse = not (
            schema.absent_entry == "refused" or tags.input_tags.categorical
        )
        return tags

    @property
    def metadata(self) -> Any:
        """A copy of the metadata that the model was saved with, or an empty dict."""
        return metadata_from_text(self._outline.metadata)

    def describe(self) -> dict[str, Any]:
        """Describe the model's task, columns, size and metadata.

        Returns
        -------
        dict
            The same data that ``forest inspect --json`` prints, ready for `json.dump`.

        Examples
        --------
        >>> import forest
        >>> from sklearn.tree import DecisionTreeRegressor
        >>> model = forest.convert(DecisionTreeRegressor().fit([[0], [1]], [10, 30]))
        >>> about = model.describe()
        >>> about["task"], about["trees"], about["nodes"]
        ('regression', 1, 3)
        """
        return describe(self._predictor)

    def save(self, path: StrPath | BinaryIO, *, metadata: Any = None) -> None:
        """Save the model as a `.forest` file, which `forest.load` opens.

        Parameters
        ----------
        path : str, path-like or binary file
            Saving to a path is atomic, and models that were loaded from an earlier
            file at that path keep working. An open file is written from its current
            position, and is left open.
        metadata : JSON-like data, optional
            Your own notes, such as a version or the date of training, which the loaded
            model has as `metadata`. By default the model's present metadata is saved.

        Examples
        --------
        >>> import io
        >>> import forest
        >>> from sklearn.tree import DecisionTreeRegressor
        >>> model = forest.convert(DecisionTreeRegressor().fit([[0], [1]], [10, 30]))
        >>> file = io.BytesIO()
        >>> model.save(file, metadata={"version": 7})
        >>> forest.load(file.getvalue()).metadata
        {'version': 7}
        """
        stored = self._predictor.stored
        if metadata is not None:
            outline = replace(stored.outline, metadata=metadata_as_text(metadata))
            stored = stored._replace(outline=outline)
        chunks = container.encode(stored)
        if isinstance(path, str | os.PathLike):
            with replacing(path) as file:
                file.writelines(chunks)
        elif isinstance(path, io.TextIOBase) or not hasattr(path, "write"):
            raise TypeError(
                "Expected a path, or a file opened with mode 'wb', got "
                f"{type(path).__name__}."
            )
        else:
            # An unbuffered file may take only part of what one call gives it.
            for chunk in chunks:
                rest = memoryview(chunk)
                while rest:
                    rest = rest[path.write(rest) or len(rest) :]

    def __getstate__(self) -> dict[str, Any]:
        contents = b"".join(self._predictor.encode())
        return {
            "contents": contents,
            "n_jobs": self._n_jobs,
            "gpu": self._predictor.gpu,
            "rules": self._predictor.unstored_rules,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        stored = container.decode(state["contents"], "The pickled Forest")
        predictor = Predictor.of(stored, state["n_jobs"], state["gpu"])
        self._start(predictor.with_rules(**state.get("rules", {})))

    def __repr__(self) -> str:
        return one_line(self._outline)

    def _repr_html_(self) -> str:
        return html_table(self._outline)


def forest_of(predictor: Predictor) -> Forest:
    """Give a predictor its public face."""
    model = Forest.__new__(Forest)
    model._start(predictor)
    return model


def predictor_of(model: Forest) -> Predictor:
    """Return the interface through which the rest of the package uses a model."""
    return model._predictor
