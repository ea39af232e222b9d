# Rscript sample.R MODEL FOLDER CHAINS DRAWS BUDGET NAMES...
# Reads the data from FOLDER, writes the draws of NAMES there, and prints the median seconds.
# Each file is an array of doubles: its rank, its shape, then its elements in R's order.
suppressMessages(library(rjags))
load.module("glm", quiet = TRUE)

args <- commandArgs(trailingOnly = TRUE)
folder <- args[2]
chains <- as.integer(args[3])
draws <- as.integer(args[4])
budget <- as.numeric(args[5])
monitored <- args[-(1:5)]

# Its default of 1,000 would halve JAGS's figures, and these models settle within tens of sweeps.
ADAPTATION <- 100
BURN_IN <- 100
MOST_REPEATS <- 15

read_array <- function(name) {
  path <- file.path(folder, name)
  numbers <- readBin(path, "double", file.size(path) / 8)
  header <- seq_len(numbers[1] + 1)
  array(numbers[-header], numbers[header][-1])
}
given <- sapply(list.files(folder), read_array, simplify = FALSE)
is_start <- startsWith(names(given), "start_")
starts <- setNames(given[is_start], sub("start_", "", names(given)[is_start]))
inits <- lapply(seq_len(chains), function(chain) {
  c(starts, .RNG.name = "base::Mersenne-Twister", .RNG.seed = chain)
})

now <- function() as.numeric(Sys.time())
times <- c()
deadline <- now() + budget
repeat {
  model <- jags.model(args[1], given[!is_start], inits, chains, n.adapt = 0, quiet = TRUE)
  start <- now()
  adapt(model, ADAPTATION, end.adaptation = TRUE, progress.bar = "none")
  update(model, BURN_IN, progress.bar = "none")
  result <- jags.samples(model, monitored, draws, progress.bar = "none")
  times <- c(times, now() - start)
  if (length(times) == MOST_REPEATS || now() > deadline) break
}

for (name in monitored) {
  shape <- dim(result[[name]])
  writeBin(as.double(c(length(shape), shape, result[[name]])), file.path(folder, name))
}
cat(median(times))
