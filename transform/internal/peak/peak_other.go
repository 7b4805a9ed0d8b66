//go:build !amd64

package peak

// Run returns 0, since there is no loop for this CPU.
func Run(int) float64 { return 0 }
