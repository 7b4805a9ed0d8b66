//go:build !linux

package attest

import (
	"errors"
	"sync"
)

var errNotLinux = errors.New("only Linux can hold one; run it in an SEV-SNP or TDX VM")

// Local returns the confidential VM in which this process runs.
func Local(*sync.WaitGroup) (Machine, error) { return nil, errNotLinux }

// MemoryFolder makes a new, private folder in a file system in memory.
func MemoryFolder(string) (string, error) { return "", errNotLinux }
