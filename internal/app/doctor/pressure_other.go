//go:build !linux

package doctor

func readPressure(*Facts) {}
