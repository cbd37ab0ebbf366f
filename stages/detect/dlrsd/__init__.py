"""Double low-rank and sparse decomposition (Zhou et al., 2018)."""
