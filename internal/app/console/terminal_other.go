//go:build !windows

package console

func prepareTerminal() {}
