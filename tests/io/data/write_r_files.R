# Writes the R fixtures of test_formats.py: run `Rscript write_r_files.R` in this directory.
index <- 0:39
study <- data.frame(
  y = (index * 7) %% 11 + 0.5,
  t = index %% 2L,
  city = factor(c("Zürich", "Bern", NA)[index %% 3 + 1], levels = c("Zürich", "Bern")),
  ward = c("north", "south", NA, "east", "north")[index %% 5 + 1],
  smoker = c(TRUE, FALSE, NA, TRUE, TRUE, FALSE, FALSE)[index %% 7 + 1],
  visits = c(NA, (index[-1] * 5L) %% 13L),
  admitted = as.Date("2021-01-01") + (index * 3) %% 17,
  seen = as.POSIXct("2021-01-01 12:00", tz = "UTC") + 86400 * (index %% 9),
  stay = as.difftime(30 + (index * 11) %% 19, units = "hours")
)
study$scaled <- scale(index %% 15, center = 1, scale = 2)
study$region <- structure(
  (index %/% 3) %% 2 + 1, labels = c(west = 1, east = 2), class = c("haven_labelled", "vctrs_vctr", "double")
)
study$unused_list <- lapply(index, seq_len)
study$unused_factor <- addNA(study$city)
saveRDS(study, "study.rds")
codebook <- data.frame(name = c("y", "t"))
seed <- 1
save(codebook, study, seed, file = "study.RData")
