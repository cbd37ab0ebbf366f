"""Settings of the DLRSD detector."""

from typing import Annotated, Literal

from msgspec import Meta

from stripscan.stages.settings import Settings


class DlrsdSettings(Settings, frozen=True):
    """The DLRSD detector."""

    variant: Annotated[
        Literal["refined", "paper"],
        Meta(description="`paper` is Algorithm 2 as printed: no clean level, no polarity, no refinement of pixels."),
    ] = "refined"
    superpixels: Annotated[
        Literal[64, 100, 144, 196, 256, 324, 400], Meta(description="How many superpixels a tile is cut into.")
    ] = 196
    decompose: Annotated[bool, Meta(description="False skips Algorithm 1 and takes S = D, as an ablation.")] = True
    alpha: Annotated[float, Meta(ge=0, le=1e3, description="Eq. 6: the weight of the rank of S.")] = 0.2
    beta: Annotated[float, Meta(ge=0, le=1e2, description="Eq. 6: the weight of the smoothness of S.")] = 0.1
    gamma: Annotated[float, Meta(ge=0, le=1e3, description="Eq. 6: the weight of the sparsity of L.")] = 0.3
    mu: Annotated[float, Meta(ge=1e-2, le=1e3, description="Algorithm 1: the first penalty.")] = 0.1
    rho: Annotated[float, Meta(ge=1, le=10, description="Algorithm 1: the penalty's growth in each iteration.")] = 1.5
    iterations: Annotated[int, Meta(ge=1, le=10_000, description="Algorithm 1: the most iterations.")] = 8
    epsilon: Annotated[float, Meta(ge=0, description="Algorithm 1 stops once all squared residuals are less.")] = 1e-6
    feature_scale: Annotated[float, Meta(ge=1e-2, le=1e2, description="What a tile's peak is scaled to in D.")] = 3.0
    sigma_place: Annotated[float, Meta(ge=1e-3, description="Eq. 4: σp, in tiles.")] = 1.0
    sigma_feature: Annotated[float, Meta(ge=1e-3, description="Eq. 4: σf, in the units of D.")] = 12.0
