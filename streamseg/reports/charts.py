"""Matplotlib charts as inline SVG that follows the report's light or dark theme."""

import io
import re

import matplotlib
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Placeholder colours, which `render_svg` replaces with CSS variables.
TEXT, GRID, ACCENT, WARNING, SECONDARY = "#000001", "#000002", "#000003", "#000004", "#000005"
_CSS_VARIABLES = {TEXT: "muted", GRID: "line", ACCENT: "accent", WARNING: "warning", SECONDARY: "second"}


def create_chart(width_inches: float, height_inches: float, x_label: str, y_label: str) -> Axes:
    axes = Figure((width_inches, height_inches), layout="constrained").subplots()
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[:].set_color(GRID)
    axes.tick_params(color=GRID, labelcolor=TEXT, labelsize=9)
    axes.set_xlabel(x_label, color=TEXT, size=9)
    axes.set_ylabel(y_label, color=TEXT, size=9)
    return axes


def render_svg(axes: Axes, description: str) -> Markup:
    """Render the figure as inline SVG, with `description` as its accessible label."""
    figure, svg = axes.get_figure(root=True), io.StringIO()
    assert figure is not None
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        no_metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        figure.savefig(svg, format="svg", transparent=True, metadata=no_metadata)
    svg_element = svg.getvalue()[svg.getvalue().index("<svg") :]
    svg_element = re.sub(
        "|".join(_CSS_VARIABLES), lambda match: f"var(--{_CSS_VARIABLES[match[0]]})", svg_element
    )
    return Markup('<div class="chart" role="img" aria-label="{}">{}</div>').format(
        description, Markup(svg_element)
    )
