// Package simnet runs swarms of real Gimbal nodes on one machine, under faults, attacks and benchmarks.
// The simnet command prints what it returns.
package simnet
