//go:build !unix

package bench

import (
	"errors"
	"os"
)

func suspend(*os.Process) error {
	return errors.New("only Unix can freeze a process; leave out the failover row")
}
