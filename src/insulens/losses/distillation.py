"""Knowledge distillation between two networks that have the same classes and anchors."""

import torch
from torch import Tensor
from torch.nn import functional as F

from insulens.nn.head import Prediction


def compute_distillation_loss(student: Prediction, teacher: Prediction) -> Tensor:
    """Compute the divergence of `student` from `teacher` on the same canvases.

    The class term is the binary cross-entropy with the teacher's scores, less its minimum. The box
    term is the KL divergence of the side distributions (Zheng et al. 2022, Localization
    Distillation), weighted by the teacher's highest score at each anchor.

    Returns:
        A scalar, normalized by the sum of the weights. It is 0 if both predictions are equal.
    """
    with torch.autocast(student.logits.device.type, enabled=False):
        teacher_logits = teacher.logits.float()
        scores = teacher_logits.sigmoid()
        cross_entropy, entropy = (
            F.binary_cross_entropy_with_logits(logits, scores, reduction="sum")
            for logits in (student.logits.float(), teacher_logits)
        )
        student_bins, teacher_bins = (
            prediction.bins.float().log_softmax(-1) for prediction in (student, teacher)
        )
        divergences = F.kl_div(student_bins, teacher_bins, reduction="none", log_target=True)
        weights = scores.amax(-1)
        box_loss = (weights * divergences.sum(-1).mean(-1)).sum()
        return (cross_entropy - entropy + box_loss) / weights.sum().clamp(min=1)
