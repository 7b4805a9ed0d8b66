package cli

import (
	"os"
	"path/filepath"
	"runtime"
)

// dataDir returns a folder in the user's data folder, or a relative one if there is no home.
func dataDir(name string) string {
	base := os.Getenv("XDG_DATA_HOME")
	home, _ := os.UserHomeDir()
	switch {
	case base != "":
	case runtime.GOOS == "windows":
		base = os.Getenv("LocalAppData")
	case runtime.GOOS == "darwin":
		base = filepath.Join(home, "Library", "Application Support")
	case home != "":
		base = filepath.Join(home, ".local", "share")
	}
	return filepath.Join(base, "gimbal", name)
}

// The default data folders.
func peerDir() string      { return dataDir("peer") }
func clientDir() string    { return dataDir("client") }
func publishedDir() string { return dataDir("published") }
