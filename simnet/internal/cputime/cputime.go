// Package cputime measures work in a way that a busy machine does not distort.
package cputime

import "time"

// Used returns the processor time that this process has taken, on all cores together.
func Used() time.Duration { return used() }
