"""`TextClassifier`, which is gramshard as a scikit-learn estimator."""

try:
    from gramshard.integrations.sklearn.classifier import TextClassifier
except ModuleNotFoundError as error:
    error.add_note("TextClassifier needs scikit-learn. In a clone: pip install '.[sklearn]'")
    raise

__all__ = ["TextClassifier"]
