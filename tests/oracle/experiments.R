# Writes experiments.json. From the repository's root: Rscript tests/oracle/experiments.R
# The split changes by day, and arm 2 starts a day late.
set.seed(1)
sizes <- c(30, 8, 0, 14, 15, 9, 6, 25, 12)
d <- data.frame(day = rep(rep(0:2, each = 3), sizes), arm = rep(rep(0:2, 3), sizes))
d$z <- round(rnorm(nrow(d), 10 + d$day), 2)
d$y <- round(d$z + 3 * d$day + d$arm + rnorm(nrow(d), sd = 1 + d$day), 2)

shares <- function(arm) {
  days <- sort(unique(d$day[d$arm == arm]))
  rows <- table(d$day)[as.character(days)]
  list(days = days, w = as.numeric(rows / sum(rows)))
}

# The weighted sum of each day's Welch test, with Satterthwaite's degrees of freedom.
welch <- function(arm, values = function(cell, side) cell$y) {
  s <- shares(arm)
  cells <- expand.grid(i = seq_along(s$days), side = c(arm, 0))
  x <- Map(function(i, side) values(d[d$day == s$days[i] & d$arm == side, ], side), cells$i, cells$side)
  w <- s$w[cells$i] * ifelse(cells$side == 0, -1, 1)
  v <- w^2 * sapply(x, var) / lengths(x)
  estimate <- sum(w * sapply(x, mean))
  df <- sum(v)^2 / sum(v^2 / (lengths(x) - 1))
  c(estimate, sqrt(sum(v)), df, 2 * pt(-abs(estimate) / sqrt(sum(v)), df))
}

ratio <- function(arm) {
  s <- shares(arm)
  overall <- function(side, name) {
    sum(s$w * sapply(s$days, function(day) mean(d[d$day == day & d$arm == side, name])))
  }
  welch(arm, function(cell, side) {
    r <- overall(side, "y") / overall(side, "z")
    r + (cell$y - r * cell$z) / overall(side, "z")
  })
}

# The same contrast of a linear model's cell means.
linear <- function(arm, formula, everyone) {
  s <- shares(arm)
  rows <- if (everyone) d else d[d$arm %in% c(0, arm) & d$day %in% s$days, ]
  rows$cell <- factor(paste(rows$day, rows$arm))
  model <- lm(formula, rows)
  contrast <- coef(model) * 0
  contrast[paste0("cell", s$days, " ", arm)] <- s$w
  contrast[paste0("cell", s$days, " ", 0)] <- -s$w
  estimate <- sum(contrast * coef(model))
  error <- sqrt(drop(contrast %*% vcov(model) %*% contrast))
  c(estimate, error, model$df.residual, 2 * pt(-abs(estimate / error), model$df.residual))
}

answers <- list(
  data = as.list(d),
  welch = lapply(1:2, welch),
  ratio = lapply(1:2, ratio),
  pooled = lapply(1:2, linear, y ~ 0 + cell, FALSE),
  pooled_adjusted = lapply(1:2, linear, y ~ 0 + cell + z, FALSE),
  pooled_all_adjusted = lapply(1:2, linear, y ~ 0 + cell + z, TRUE)
)
jsonlite::write_json(answers, "tests/oracle/experiments.json", digits = NA)
