# robustbase's answers on three of its classic data sets. Run it from the repository's root.
library(robustbase)

answer <- function(data) {
  set.seed(1)
  found <- covMcd(data)
  list(
    best = found$best,
    center = unname(found$center),
    # Without robustbase's own finite-sample factor.
    cov = unname(found$cov) / found$cnp2[2],
    flagged = which(found$mcd.wt == 0)
  )
}

sets <- list(hbk = hbk[, 1:3], stars = starsCYG, wood = wood[, 1:5])
for (name in names(sets)) {
  stopifnot(all.equal(read.csv(sprintf("data/%s.csv", name))[names(sets[[name]])], sets[[name]],
    check.attributes = FALSE))
}
jsonlite::write_json(lapply(sets, answer), "tests/oracle/robust.json", digits = NA)
