package console

import "golang.org/x/sys/windows"

// prepareTerminal has the console obey a Meter's escape sequence, which it would otherwise print.
func prepareTerminal() {
	var mode uint32
	if windows.GetConsoleMode(windows.Stderr, &mode) == nil {
		_ = windows.SetConsoleMode(windows.Stderr, mode|windows.ENABLE_VIRTUAL_TERMINAL_PROCESSING)
	}
}
