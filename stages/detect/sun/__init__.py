"""Saliency using natural statistics, for defects (Bonnin-Pascual and Ortiz, 2014)."""
