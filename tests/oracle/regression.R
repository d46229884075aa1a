# R's regressions and correlations on data/iris.csv, so that the tests need no R. From the root:
#   Rscript tests/oracle/regression.R
suppressPackageStartupMessages({ library(jsonlite); library(sandwich) })
iris <- read.csv("data/iris.csv", stringsAsFactors = TRUE)
iris$half <- rep(0:1, 75)
iris$count <- rep(1:3, 50)
groups <- split(iris, iris$species)
sepals <- c("sepal_length", "sepal_width")
petals <- c("petal_length", "petal_width")
plain <- function(x) unname(unclass(as.matrix(x)))
each <- function(f, parts = groups) unname(lapply(parts, f))
out <- list(version = R.version.string)

# A row for each term: estimate, error, t, p, 90% interval, HC1 error.
report <- function(formula, data, terms = TRUE) {
  model <- lm(formula, data)
  s <- summary(model)
  all <- cbind(coef(s), confint(model, level = 0.9), sqrt(diag(vcovHC(model, "HC1"))))
  list(terms = plain(all[terms, ]), r2 = s$r.squared, sigma = s$sigma, df = model$df.residual)
}
out$separate <- each(function(d) list(
  report(sepal_length ~ petal_length + petal_width, d),
  report(sepal_width ~ petal_length + petal_width, d)
))
fixed <- sepal_length ~ petal_length + petal_width + species
out$pooled <- report(fixed, iris, petals)
out$within_r2 <- 1 - deviance(lm(fixed, iris)) / deviance(lm(sepal_length ~ species, iris))
out$within <- each(function(d) report(fixed, d, petals), split(iris, iris$half))
out$repeated <- report(fixed, iris[rep(1:150, iris$count), ], petals)

# Estimate, t, df, p and the 90% interval.
pairs <- combn(c(sepals, petals), 2, simplify = FALSE)
out$cor_test <- each(function(d) t(sapply(pairs, function(pair) {
  test <- cor.test(d[[pair[1]]], d[[pair[2]]], conf.level = 0.9)
  unname(c(test$estimate, test$statistic, test$parameter, test$p.value, test$conf.int))
})))
out$holm <- lapply(out$cor_test, function(tests) p.adjust(tests[, 4], "holm"))
# A partial correlation has the t and p of the matching slope.
slope <- function(pair, others) coef(summary(lm(reformulate(others, pair[1]), iris)))[pair[2], 3:4]
out$pooled_cor <- plain(t(sapply(pairs, function(pair) slope(pair, c(pair[2], "species")))))
out$pooled_partial <- plain(t(sapply(pairs, function(pair) {
  slope(pair, c(setdiff(c(sepals, petals), pair[1]), "species"))
})))

out$cancor <- each(function(d) {
  found <- cancor(d[sepals], d[petals])
  wilks <- anova(lm(as.matrix(d[sepals]) ~ as.matrix(d[petals])), test = "Wilks")[2, 2:6]
  list(cor = found$cor, first = plain(t(found$xcoef)), second = plain(t(found$ycoef)),
       wilks = as.numeric(wilks))
})
out$prcomp <- lapply(c(cov = FALSE, corr = TRUE), function(scaled) {
  each(function(d) plain(prcomp(d[1:4], scale. = scaled)$x[1:3, ]))
})

# Longley's data (1967) from R's datasets package, in the units of NIST's copy, response last.
units <- c(10, 1000, 10, 10, 1000, 1, 1000)
out$longley <- plain(sweep(round(sweep(as.matrix(longley), 2, units, "*")), 2, c(10, rep(1, 6)), "/"))
write_json(out, "tests/oracle/regression.json", digits = I(17), auto_unbox = TRUE)
