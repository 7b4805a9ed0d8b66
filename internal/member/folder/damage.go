package folder

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
)

// ErrDamaged marks the error for a file that is there and cannot be used.
var ErrDamaged = errors.New("is damaged")

// Damaged is the error for a file that cannot be used, with what to do about it.
func (d Dir) Damaged(name Name, cause error) error {
	return fmt.Errorf("%s %w (%w); %s", d.Path(name), ErrDamaged, cause, remedy(name))
}

// Missing is the error for a file that the folder must once have had.
func (d Dir) Missing(name Name) error {
	return fmt.Errorf("%s is missing; %s", d.Path(name), remedy(name))
}

func remedy(name Name) string {
	switch name {
	case identityFile:
		return "restore it from a backup. With none, a holder or a client joins with a new invite and a new --dir, " +
			"and has the publisher revoke the old key; a publisher must publish again"
	case Manifest:
		return "copy it from any other folder of this model. A holder or a client fetches it by itself, if another peer is running"
	case Grant:
		return "run the command with --join and your invite, or a new one for the same role"
	case Book:
		return "restore it from the newest backup. Revocations stay in force, but of later invites it learns only those of running holders"
	case Peers, Neighbours, Revocations, Isolated, Revisions, Approvals:
		return "nothing need be done, since it is mended when the folder is next used"
	case Updates:
		return "restore it from a backup, or delete it: `recover` then needs --model, and `update --rollback` knows only later revisions"
	case Tuning:
		return "restore it from a backup, or delete it: unfinished runs then begin again, and published versions are not affected"
	case Settings:
		return "start the peer with --forget and the flags that it should keep, such as --listen and --memory"
	}
	return "restore it from a backup, or delete it"
}

// Aside is the name under which SetAside keeps a file.
func (n Name) Aside() Name { return n + ".damaged" }

// SetAside moves a damaged file out of the way. For a lost file it leaves an empty one there.
func (d Dir) SetAside(name Name) error {
	err := os.Rename(d.Path(name), d.Path(name.Aside()))
	if errors.Is(err, fs.ErrNotExist) {
		return os.WriteFile(d.Path(name.Aside()), nil, 0o600)
	}
	return err
}

// ReadOrSetAside reads a file that other peers can make again. One that is missing, or is damaged by check's account too, gives the zero value.
func ReadOrSetAside[T any](d Dir, name Name, check func(T) error) (none T, _ error) {
	var value T
	err := d.ReadIfPresent(name, &value)
	if errors.Is(err, ErrDamaged) || err == nil && check(value) != nil {
		return none, d.SetAside(name)
	}
	return value, err
}

// DropAside deletes what SetAside left, if anything.
func (d Dir) DropAside(name Name) error { return os.RemoveAll(d.Path(name.Aside())) }

// Lapses warns of each guard whose record has been set aside, for as long as that file is there.
func (d Dir) Lapses() (warnings []string) {
	if d.Has(Revocations.Aside()) {
		warnings = append(warnings, "its list of revocations was damaged, so it knows only those that other peers have told it since; "+
			"the publisher's `peernode revoke`, with no argument, delivers them all")
	}
	if d.Has(Bindings.Aside()) {
		warnings = append(warnings, fmt.Sprintf("its record of used invites was lost, so one that has not expired could be used once more; "+
			"have the publisher revoke any such invite that others may have seen, then delete %s", d.Path(Bindings.Aside())))
	}
	return warnings
}
