"""scikit-learn's versions of the metrics of two classes. Each takes a mask and margins."""

from sklearn.metrics import average_precision_score, roc_auc_score, roc_curve


def recall_at_1pct_fpr(is_positive, margins):
    false, true, _ = roc_curve(is_positive, margins, drop_intermediate=False)
    return 100 * true[false <= 0.01].max()


THRESHOLD_ORACLES = {
    "auroc": lambda *rows: 100 * roc_auc_score(*rows),
    "average_precision": lambda *rows: 100 * average_precision_score(*rows),
    "recall_at_1pct_fpr": recall_at_1pct_fpr,
}
