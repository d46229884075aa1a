"""A classical analysis in R, ported line by line."""

import polars as pl

import polars_mvn as mvn

# d <- na.omit(penguins); Y <- as.matrix(d[3:6])
size = ["bill_length_mm", "bill_depth_mm", "flipper_length_mm", "body_mass_g"]
penguins = pl.scan_parquet("data/penguins.parquet").drop_nulls()
cells = mvn.fit(penguins, size, group_by=["species", "sex"])
species = cells.rollup("species")
shown = ["term", "statistic", "f", "df1", "df2", "p_value"]
# R always pools. Without this option, groups that differ in spread get a test that allows for it.
as_in_r = {"covariance": "pooled"}

# aggregate(Y ~ species, d, mean)
print(species.to_frame("mean"))
# summary(manova(Y ~ species * sex, d), test = "Wilks")
print(cells.manova("species * sex", ss_type=1, **as_in_r).filter(test="wilks")[shown])
# car::Anova(lm(Y ~ species * sex, d))
print(cells.manova("species * sex", **as_in_r).filter(test="pillai")[shown])
# car::Anova(lm(Y[, 1:3] ~ body_mass_g + species, d))
print(species.manova(covariates="body_mass_g", **as_in_r).filter(test="pillai")[shown])
# heplots::boxM(Y, d$species)
print(species.box_m()["chi2", "df1", "p_value"])
# by(d, d$species, \(s) rrcov::T2.test(s[s$sex == "male", 3:6], s[s$sex == "female", 3:6]))
sexes = cells.hotelling_two_sample("male", "female", within="species", **as_in_r)
print(sexes["species", "t2", "p_value"])
# prcomp(Y, scale. = TRUE)
print(species.rollup().pca(on="corr")["component", "eigenvalue", "loadings"])
# model <- MASS::lda(Y, d$species)
print(species.discriminants()["component", "share", "coefficients"])
# table(d$species, predict(model)$class)
print(penguins.group_by("species", species.predict()).len().sort("species", "predict").collect())
