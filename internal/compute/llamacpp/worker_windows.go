//go:build llamacpp

package llamacpp

import (
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/windows"
)

func openLibrary(path string) (uintptr, error) {
	// The back ends, and what they need, lie beside it.
	if err := windows.SetDllDirectory(filepath.Dir(path)); err != nil {
		return 0, err
	}
	library, err := windows.LoadLibrary(path)
	if err != nil {
		return 0, fmt.Errorf("%s: %w", path, err)
	}
	return uintptr(library), nil
}

func findSymbol(library uintptr, name string) (uintptr, error) {
	return windows.GetProcAddress(windows.Handle(library), name)
}

// takeStdout returns standard output, and sends what C code prints there to standard error.
func takeStdout() (*os.File, error) {
	return os.Stdout, windows.SetStdHandle(windows.STD_OUTPUT_HANDLE, windows.Stderr)
}
