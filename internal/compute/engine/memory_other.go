//go:build !linux

package engine

func preferHugePages([]byte) {}

func dropPages([]byte) {}
