package attest

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	sevabi "github.com/google/go-sev-guest/abi"
	sev "github.com/google/go-sev-guest/client"
	"github.com/google/go-sev-guest/kds"
	tdx "github.com/google/go-tdx-guest/client"
	"golang.org/x/sys/unix"
)

// Local returns the confidential VM in which this process runs, having seen to it that its memory cannot reach a disk.
// The machine is for one goroutine at a time.
// The machine refreshes its certificates on goroutines of background.
func Local(background *sync.WaitGroup) (Machine, error) {
	machine, err := findMachine(remembering(download, time.Now, background))
	if err != nil {
		return nil, err
	}
	if err := refuseSwap("/proc/swaps"); err != nil {
		return nil, err
	}
	return machine, unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0)
}

func findMachine(fetch fetcher) (Machine, error) {
	if provider, err := sev.GetLeveledQuoteProvider(); err == nil {
		return func(data [64]byte) (Evidence, error) {
			raw, err := provider.GetRawQuoteAtLevel(data, 0)
			if err != nil {
				return Evidence{}, err
			}
			return snpEvidence(raw, kds.ProductLine(sevabi.SevProduct()), fetch)
		}, nil
	}
	provider, err := tdx.GetQuoteProvider()
	if err != nil || provider.IsSupported() != nil {
		return nil, errors.New("this machine offers no SEV-SNP or TDX reports; run it as root in a confidential VM, on Linux 6.7 or later with configfs mounted")
	}
	return func(data [64]byte) (Evidence, error) {
		raw, err := provider.GetRawQuote(data)
		if err != nil {
			return Evidence{}, err
		}
		return tdxEvidence(raw, fetch)
	}, nil
}

func refuseSwap(table string) error {
	swaps, err := os.ReadFile(table)
	if errors.Is(err, os.ErrNotExist) { // The kernel was built without swap.
		return nil
	}
	if err == nil && strings.Contains(strings.TrimSpace(string(swaps)), "\n") {
		return errors.New("swap is on, and would put secrets on a disk that the host can read; build the VM's image without it")
	}
	return err
}

// MemoryFolder makes a new, private folder in parent, which must be a file system in memory.
func MemoryFolder(parent string) (string, error) {
	var mounted unix.Statfs_t
	if err := unix.Statfs(parent, &mounted); err != nil || mounted.Type != unix.TMPFS_MAGIC {
		return "", errors.Join(fmt.Errorf("%s is not in memory; mount a tmpfs there, with room for the shard", parent), err)
	}
	return os.MkdirTemp(parent, "gimbal-attested-")
}
