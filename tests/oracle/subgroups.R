# The subgroup T² chart of two measurements of setosa in both phases, by the textbook formulas for
# m subgroups of n rows. Run it from the root of the repository.
x <- as.matrix(read.csv("data/iris.csv")[1:48, 1:2])
p <- 2; n <- 4; m <- 9; alpha <- 0.01
subgroups <- lapply(1:12, function(k) x[(k - 1) * n + 1:n, ])
means <- t(sapply(subgroups, colMeans))
s <- Reduce(`+`, lapply(subgroups[1:m], cov)) / m
t2 <- n * mahalanobis(means, colMeans(means[1:m, ]), s)
df2 <- m * n - m - p + 1
phase <- function(t2, k) {
  scale <- p * k * (n - 1) / df2
  list(
    t2 = t2,
    upper = scale * qf(alpha, p, df2, lower.tail = FALSE),
    p_value = pf(t2 / scale, p, df2, lower.tail = FALSE)
  )
}
answers <- list(phase_1 = phase(t2[1:m], m - 1), phase_2 = phase(t2[-(1:m)], m + 1))
jsonlite::write_json(answers, "tests/oracle/subgroups.json", digits = NA, auto_unbox = TRUE)
