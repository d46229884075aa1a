# Tests of means on simulated rows, worked from the rows themselves, so that the tests need no R.
# From the root:
#   Rscript tests/oracle/means.R
suppressPackageStartupMessages(library(jsonlite))
options(contrasts = c("contr.sum", "contr.poly"))
set.seed(1)
sizes <- c(9, 14, 30, 11, 22, 16)
cell <- rep(seq_along(sizes), sizes)
d <- data.frame(a = factor((cell - 1) %/% 2), b = factor((cell - 1) %% 2))
d$w <- round(rnorm(nrow(d)) + cell / 3, 2)
Y <- matrix(rnorm(3 * nrow(d)), ncol = 3) * cbind(c(4, 2, 1, 3, 1, 1)[cell], c(1, 3, 1, 1, 2, 1)[cell], 1)
Y <- round(Y + d$w / 2 + cell / 5, 2)
colnames(Y) <- c("x", "y", "z")
tr <- function(m) sum(diag(m))
hat <- function(x) tcrossprod(qr.Q(q <- qr(x))[, seq_len(q$rank), drop = FALSE])
members <- split(seq_len(nrow(d)), cell)

# The projector of each term on the rows, by what it adds to the terms that the type names.
projectors <- function(formula, type) {
  x <- model.matrix(formula, d)
  term <- attr(x, "assign")
  inside <- attr(terms(formula), "factors") > 0
  found <- lapply(seq_len(ncol(inside)), function(i) {
    containing <- which(apply(inside, 2, function(other) all(other[inside[, i]])))
    without <- switch(type, term < i, !term %in% containing, term != i)
    hat(x[, without | term == i]) - hat(x[, without, drop = FALSE])
  })
  setNames(found, colnames(inside))
}

# Each cell's covariance, about common slopes on w if it is adjusted for.
covariances <- function(y, adjusted) {
  model <- if (adjusted) lm(y ~ factor(cell) + d$w) else lm(y ~ factor(cell))
  lapply(members, function(i) crossprod(resid(model)[i, ]) / sum(1 - hatvalues(model)[i]))
}

pair_sum <- function(C, k) {
  g <- seq_along(members)
  sum(outer(g, g, Vectorize(function(g, h) sum(C[members[[g]], members[[h]]]^2) * k(g, h))))
}

# Wilks' statistic, the two degrees of freedom, and the largest root, with separate covariances.
separate <- function(C, S) {
  weights <- sapply(members, function(i) sum(diag(C)[i]))
  omega <- Reduce(`+`, Map(`*`, weights, S$cov))
  B <- lapply(S$cov, function(s) solve(omega, s))
  k <- function(g, h) tr(B[[g]] %*% B[[h]]) + tr(B[[g]]) * tr(B[[h]])
  q <- round(tr(C))
  # The variance of the trace, less most of what sampling error adds to each tr B².
  excess <- mapply(function(b, v) tr(b %*% b) - v^2 / ((v - 1) * (v + 2)) * (tr(b %*% b) - tr(b)^2 / v), B, S$dof)
  of_trace <- pair_sum(C, function(g, h) tr(B[[g]] %*% B[[h]])) - (1 - 1 / q) * sum(weights^2 * excess)
  nu_h <- if (q == 1) 1 else min(12 / pair_sum(C, k), 3 / of_trace)
  nu_e <- 12 / sum(weights^2 * sapply(seq_along(B), function(g) k(g, g)) / S$dof)
  roots <- Re(eigen(solve(nu_e * omega, nu_h * t(Y) %*% C %*% Y))$values)
  c(prod(1 / (1 + roots)), nu_h, nu_e, max(roots))
}

plain <- list(cov = covariances(Y, FALSE), dof = sizes - 1)
leverage <- hatvalues(lm(Y[, 1] ~ factor(cell) + d$w))
adjusted <- list(cov = covariances(Y, TRUE), dof = sapply(members, function(i) sum(1 - leverage[i])))
by_type <- function(formula, S) lapply(1:3, function(type) lapply(projectors(formula, type), separate, S))
out <- list(version = R.version.string, rows = as.list(cbind(d, Y)))
out$separate <- list("a * b" = by_type(~ a * b, plain), "a + b" = by_type(~ a + b, plain))
# Only the terms with one degree of freedom, for which ν_H is 1 whatever the covariate does.
out$adjusted <- lapply(by_type(~ w + a * b, adjusted)[3], `[`, c("w", "b"))[[1]]

# The ANOVA-type statistic for the interactions with the repeated measure, and its two df.
Z <- Y %*% contr.poly(3)
S <- covariances(Z, FALSE)
out$anova_type <- lapply(projectors(~ a * b, 3), function(C) {
  weights <- sapply(members, function(i) sum(diag(C)[i]))
  total <- sum(weights * sapply(S, tr))
  k <- function(g, h) tr(S[[g]] %*% S[[h]])
  error <- sum(weights^2 * sapply(seq_along(S), function(g) k(g, g)) / (sizes - 1))
  c(tr(t(Z) %*% C %*% Z) / total, total^2 / pair_sum(C, k), total^2 / error)
})

out$roy_bound <- unname(summary(manova(Y ~ a * b, d), test = "Roy")$stats[1:3, "Pr(>F)"])
write_json(out, "tests/oracle/means.json", digits = NA, auto_unbox = TRUE)
