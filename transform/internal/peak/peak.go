// Package peak gives benchmarks one core's limit in f64: a loop of independent fused multiply-adds on registers.
package peak
