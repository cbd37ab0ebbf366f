"""What an order to start a coil does to the recipe."""

from msgspec import structs

from stripscan.stages.config import Config
from stripscan.stages.publish.requests import StartCoil
from stripscan.stages.recipe import Recipe
from stripscan.tools.config_file import check_classes, load_recipe


def named_recipe(name: str, config: Config) -> Recipe:
    recipe = load_recipe(config.output.recipes, name, config.recipe)
    check_classes(recipe, config.detector)
    return recipe


def recipe_for(order: StartCoil, config: Config, last: Recipe) -> Recipe:
    """A line speed gives the scale along the strip, and stays in force until another is given."""
    recipe = last if order.recipe is None else named_recipe(order.recipe, config)
    if not (rate_hz := fixed_line_rate_hz(config)):
        return recipe
    if order.line_speed_m_s:
        return structs.replace(recipe, mm_per_row=1000 * order.line_speed_m_s / rate_hz)
    return (
        recipe if last.mm_per_row == config.recipe.mm_per_row else structs.replace(recipe, mm_per_row=last.mm_per_row)
    )


def scale_speed_m_s(config: Config, recipe: Recipe) -> float | None:
    """The line speed at which the recipe's scale is right, if the scale depends on the speed."""
    rate_hz = fixed_line_rate_hz(config)
    return recipe.mm_per_row * rate_hz / 1000 if rate_hz and recipe.mm_per_row else None


def fixed_line_rate_hz(config: Config) -> float | None:
    """The rate of rows, if it is set by the clock and nothing else gives the scale."""
    if not config.source.live:
        return config.source.line_rate_hz
    camera = config.camera
    if camera.encoder_chunk or camera.mm_per_count or camera.line_speed_m_s or ("TriggerMode", "On") in camera.features:
        return None
    rate_hz = dict(camera.features).get("AcquisitionLineRate")
    return float(rate_hz) if isinstance(rate_hz, int | float) and rate_hz > 0 else None
