# R's pairwise estimates and tests, so that the tests need no R. From the root:
#   Rscript tests/oracle/pairwise.R
# airquality ships with R. It is from the New York State Department of Conservation and the
# National Weather Service, by way of Chambers, Cleveland, Kleiner and Tukey (1983).
air <- airquality[, c("Ozone", "Solar.R", "Wind", "Temp", "Month")]
measured <- air[, 1:4]
use <- "pairwise.complete.obs"

tests <- combn(4, 2, function(at) {
  test <- cor.test(measured[[at[1]]], measured[[at[2]]])
  list(
    estimate = unname(test$estimate), statistic = unname(test$statistic),
    df2 = unname(test$parameter), p_value = test$p.value,
    lower = test$conf.int[1], upper = test$conf.int[2]
  )
}, simplify = FALSE)

welch <- unname(lapply(measured, function(x) {
  test <- t.test(x[air$Month == 6], x[air$Month == 5])
  list(
    statistic = unname(test$statistic), df2 = unname(test$parameter), p_value = test$p.value,
    lower = test$conf.int[1], upper = test$conf.int[2]
  )
}))

# Six columns with so few shared rows that their correlations are indefinite.
set.seed(1)
sparse <- round(matrix(rnorm(96), 16) + rnorm(16), 2)
sparse[sample(96, 30)] <- NA
nearest <- function(x, ...) {
  found <- Matrix::nearPD(x, ..., do2eigen = FALSE, conv.tol = 1e-14, eig.tol = 1e-14, maxit = 1e4)
  unname(as.matrix(found$mat))
}
scale <- tcrossprod(apply(sparse, 2, sd, na.rm = TRUE))

answers <- list(
  air = as.list(air), cov = unname(cov(measured, use = use)), corr = unname(cor(measured, use = use)),
  corr_test = tests, welch = welch, sparse = t(sparse),
  nearest_corr = nearest(cor(sparse, use = use), corr = TRUE),
  nearest_cov = nearest(cov(sparse, use = use) / scale, corr = TRUE) * scale
)
jsonlite::write_json(answers, "tests/oracle/pairwise.json", digits = I(17), auto_unbox = TRUE, na = "null")
