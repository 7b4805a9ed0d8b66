//go:build !linux

package engine

func deferMonitor() {}
