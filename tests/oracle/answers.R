# R's answers on the data in data/, so that the tests need no R. Run through make.py.
suppressPackageStartupMessages({
  library(car); library(MASS); library(rrcov); library(lavaan); library(jsonlite)
})
options(contrasts = c("contr.sum", "contr.poly"))
args <- commandArgs(TRUE)
read <- function(name) read.csv(file.path(args[1], paste0(name, ".csv")), stringsAsFactors = TRUE)
plain <- function(x) unname(unclass(as.matrix(x)))
out <- list(version = R.version.string)

# Penguins: unequal groups, and two rows without measurements.
size <- c("bill_length_mm", "bill_depth_mm", "flipper_length_mm", "body_mass_g")
penguins <- read("penguins")
penguins <- penguins[complete.cases(penguins[size]), ]
penguins$year <- factor(penguins$year)
Y <- as.matrix(penguins[size])
groups <- lapply(split(penguins[size], penguins$species), as.matrix)
mu <- c(44, 17, 200, 4200)
each <- function(f) unname(lapply(groups, f))
log_normal <- function(x, m, s) -(ncol(x) * log(2 * pi) + c(determinant(s)$modulus) + mahalanobis(x, m, s)) / 2
one_way <- lm(Y ~ species, penguins)
pooled <- estVar(one_way)
out$n <- each(nrow)
out$mean <- each(function(x) unname(colMeans(x)))
out$cov <- each(function(x) plain(cov(x)))
out$corr <- each(function(x) plain(cor(x)))
out$precision <- each(function(x) plain(solve(cov(x))))
out$partial_corr <- each(function(x) plain(psych::partial.r(cor(x))))
out$pooled_cov <- plain(pooled)
out$between <- plain(summary(manova(one_way))$SS$species)
out$max_log_likelihood <- each(function(x) sum(log_normal(x, colMeans(x), cov.wt(x, method = "ML")$cov)))
out$pooled_log_likelihood <- each(function(x) sum(log_normal(x, colMeans(x), crossprod(resid(one_way)) / nrow(Y))))
out$log_likelihood <- each(function(x) sum(log_normal(x, mu, pooled)))

t2 <- function(test) unname(c(test$statistic, test$parameter))
C <- rbind(c(1, -2, 0, 0), c(0, 0, 20, -1))
out$one_sample <- each(function(x) t2(T2.test(x, mu = mu)))
out$contrast <- each(function(x) t2(T2.test(x %*% t(C), mu = c(5, 100))))
out$paired <- each(function(x) t2(T2.test(x[, c(1, 3)] - x[, c(2, 4)])))
pairs <- combn(3, 2, simplify = FALSE)
out$two_sample <- lapply(pairs, function(k) t2(T2.test(groups[[k[1]]], groups[[k[2]]])))
# Krishnamoorthy and Yu (2004), written out from the definition.
out$separate <- lapply(pairs, function(k) {
  v <- lapply(groups[k], function(x) cov(x) / nrow(x))
  inverse <- solve(v[[1]] + v[[2]])
  d <- colMeans(groups[[k[1]]]) - colMeans(groups[[k[2]]])
  parts <- mapply(function(s, x) {
    m <- s %*% inverse
    (sum(diag(m %*% m)) + sum(diag(m))^2) / (nrow(x) - 1)
  }, v, groups[k])
  nu <- (4 + 4^2) / sum(parts)
  value <- c(d %*% inverse %*% d)
  f <- value * (nu - 3) / (nu * 4)
  c(value, f, nu - 3, pf(f, 4, nu - 3, lower.tail = FALSE, log.p = TRUE))
})
years <- lapply(split(penguins[size], penguins$year), as.matrix)
year_p <- sapply(pairs, function(k) T2.test(years[[k[1]]], years[[k[2]]])$p.value)
out$adjusted <- sapply(c("none", "holm", "bonferroni", "BH"), p.adjust, p = year_p, simplify = FALSE)
out$intervals <- each(function(x) unname(t(apply(x, 2, function(v) c(t.test(v, conf.level = 1 - 0.1 / 4)$conf.int)))))

# MANOVA: statistic, F and both degrees of freedom, for each term and test.
sexed <- droplevels(penguins[!is.na(penguins$sex), ])
Z <- as.matrix(sexed[size])
tests <- c("Pillai", "Wilks", "Hotelling-Lawley", "Roy")
sequential <- function(model, intercept = FALSE) {
  tables <- lapply(tests, function(test) summary(manova(model), test = test, intercept = intercept)$stats)
  terms <- setdiff(rownames(tables[[1]]), "Residuals")
  sapply(terms, function(term) plain(t(sapply(tables, function(s) s[term, 2:5]))), simplify = FALSE)
}
from_matrices <- function(h, e, q, nu) {
  roots <- Re(eigen(solve(e, h))$values)
  plain(rbind(stats:::Pillai(roots, q, nu), stats:::Wilks(roots, q, nu), stats:::HL(roots, q, nu), stats:::Roy(roots, q, nu)))
}
marginal <- function(model, type, ...) {
  a <- Anova(model, type = type, ...)
  error <- function(term) if (is.list(a$SSPE)) a$SSPE[[term]] else a$SSPE
  sapply(a$terms, function(term) from_matrices(a$SSP[[term]], error(term), a$df[[term]], a$error.df), simplify = FALSE)
}
all_types <- function(model) list(sequential(model), marginal(model, 2), marginal(model, 3))
out$one_way <- sequential(one_way)
out$manova <- list(
  "species * sex" = all_types(lm(Z ~ species * sex, sexed)),
  "sex + species" = all_types(lm(Z ~ sex + species, sexed)),
  "species * sex + year" = all_types(lm(Z ~ species * sex + year, sexed)),
  "species * sex * year" = all_types(lm(Z ~ species * sex * year, sexed)),
  "species / sex" = all_types(lm(Z ~ species / sex, sexed))
)
out$mancova <- all_types(lm(Z[, 1:2] ~ flipper_length_mm + body_mass_g + species * sex, sexed))
out$empty_cells <- sequential(lm(Z ~ species * island + sex, sexed))
out$empty_cells_additive <- marginal(lm(Z ~ species + island, sexed), 2)
out$two_sample_adjusted <- marginal(lm(Y[, 1:2] ~ flipper_length_mm + body_mass_g + species, penguins, subset = species != "Gentoo"), 2)$species

# Repeated measures: a day's temperature at four hours, by airport and half of the year.
weather <- read("weather")
days <- reshape(
  weather[weather$hour %in% c(3, 9, 15, 21) & weather$day <= 4, c("origin", "month", "day", "hour", "temp")],
  idvar = c("origin", "month", "day"), timevar = "hour", direction = "wide"
)
days <- days[complete.cases(days), ]
days$late <- factor(days$month > 7)
H <- as.matrix(days[paste0("temp.", c(3, 9, 15, 21))])
profile <- lm(H ~ origin * late, days)
within <- list(idata = data.frame(hour = factor(1:4)), idesign = ~hour)
out$profile <- lapply(2:3, function(type) do.call(marginal, c(list(profile, type), within))[5:8])
out$profile_sequential <- sequential(lm(t(diff(t(H))) ~ origin * late, days), TRUE)
univariate <- suppressWarnings(summary(do.call(Anova, c(list(profile, type = 3), within)), multivariate = FALSE))
out$univariate <- plain(univariate$univariate.tests[5:8, 5:6])
out$corrected <- plain(univariate$pval.adjustments)
sphericity <- function(test) unname(c(test$statistic, test$p.value))
out$mauchly <- sphericity(mauchly.test(profile, X = ~1))
out$mauchly_identity <- sphericity(mauchly.test(lm(H ~ 1, subset = days$origin == "JFK" & days$late == "TRUE")))

# Differences from Adelie.
welch <- function(a, b) with(t.test(a, b), unname(c(estimate[1] - estimate[2], stderr, conf.int, parameter, p.value)))
out$welch <- do.call(rbind, lapply(2:3, function(g) t(sapply(1:4, function(j) welch(groups[[g]][, j], groups[[1]][, j])))))
ancova <- function(v, data) {
  model <- lm(data[[v]] ~ C(species, contr.treatment) + flipper_length_mm + body_mass_g, data)
  rows <- seq_len(nlevels(data$species) - 1) + 1
  plain(cbind(coef(summary(model))[rows, c(1, 2, 4), drop = FALSE], confint(model)[rows, , drop = FALSE]))
}
out$ancova_all <- lapply(size[1:2], ancova, penguins)
out$ancova_pair <- lapply(size[1:2], ancova, droplevels(penguins[penguins$species != "Gentoo", ]))

# Components and classes.
components <- function(x, scale) with(prcomp(x, scale. = scale), list(values = sdev^2, vectors = plain(t(rotation))))
out$pca_cov <- each(function(x) components(x, FALSE))
out$pca_corr <- each(function(x) components(x, TRUE))
linear <- lda(Y, penguins$species)
out$scaling <- plain(t(linear$scaling))
out$lda_share <- linear$svd^2 / sum(linear$svd^2)
out$centroids <- plain(t(predict(linear, linear$means)$x))
out$canonical_corr <- cancor(Y, model.matrix(~species, penguins)[, -1])$cor
some <- seq(1, nrow(Y), by = 9)
bills <- Y[, 1:2]
out$lda <- plain(predict(lda(bills, penguins$species))$posterior[some, ])
out$qda <- plain(predict(qda(bills, penguins$species))$posterior[some, ])
out$lda_priors <- plain(predict(lda(bills, penguins$species, prior = c(0.1, 0.7, 0.2)))$posterior[some, ])
out$lda_class <- as.character(predict(lda(bills, penguins$species))$class)
out$qda_class <- as.character(predict(qda(bills, penguins$species))$class)
out$mahalanobis <- sapply(some, function(i) {
  x <- groups[[penguins$species[i]]]
  mahalanobis(Y[i, ], colMeans(x), cov(x))
})

# The saturated model on incomplete rows, by full-information maximum likelihood.
sparse <- c("temp", "wind_dir", "wind_speed", "wind_gust", "pressure")
out$em <- unname(lapply(split(weather[weather$month == 3, sparse], weather$origin[weather$month == 3]), function(x) {
  scaled <- scale(x)
  centre <- attr(scaled, "scaled:center"); unit <- attr(scaled, "scaled:scale")
  model <- sem(paste(sparse, "~~", sparse, collapse = "\n"), as.data.frame(scaled), missing = "ml", se = "none",
               em.h1.tol = 1e-13, em.h1.iter.max = 100000)
  h1 <- lavInspect(model, "h1")
  list(
    mean = unname(c(h1$mean[sparse]) * unit + centre),
    cov = plain(h1$cov[sparse, sparse] * outer(unit, unit)),
    log_likelihood = unname(fitMeasures(model, "unrestricted.logl")) - sum(colSums(!is.na(x)) * log(unit))
  )
}))

writeLines(toJSON(out, digits = I(17), auto_unbox = TRUE), args[2])
