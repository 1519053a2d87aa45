"""Geometry that needs no trained weights, and the Gaussians that it and a network's residuals describe."""

from crossview_ns.priors.assembly import Assembly, assemble, predicted_depth, predicted_height
from crossview_ns.priors.estimation import estimate_priors
from crossview_ns.priors.model import PhotoPrior, PixelResiduals, Priors, Residuals, TilePrior

__all__ = [
    "Assembly",
    "PhotoPrior",
    "PixelResiduals",
    "Priors",
    "Residuals",
    "TilePrior",
    "assemble",
    "estimate_priors",
    "predicted_depth",
    "predicted_height",
]
