package doctor

import (
	"fmt"

	"github.com/dustin/go-humanize/english"

	"github.com/gimbal/gimbal/internal/base/printable"
	"github.com/gimbal/gimbal/internal/compute/kernel"
	"github.com/gimbal/gimbal/internal/member/folder"
)

const (
	spareDisk = 200e6
	// Even a stage of the demo's model is tight in less.
	smallMemory = 500e6
)

func size(bytes int64) string { return printable.Size(bytes) }

func judgeDisk(f Facts) []Finding {
	const makeRoom = "free some space, or stop the peer and move its whole folder to a larger disk"
	d := f.Disk
	switch need := d.Download + d.Ports + folder.MinRoom; {
	case d.Unwritable != nil:
		return found(Problem, "run as the user who owns the folder, on a writable disk with room; or choose another --dir", "this user cannot write there: %v", d.Unwritable)
	case d.Unknown != nil:
		return found(Warning, "check it by hand", "the free space is unknown: %v", d.Unknown)
	case d.Free < folder.MinRoom:
		return found(Problem, makeRoom, "it is full: %s is free, and %s are needed", size(d.Free), size(need))
	case d.Free < need && f.Folder.Seat != "":
		return found(Problem, makeRoom, "%s is free, and a seat needs %s to keep two shares during a refresh", size(d.Free), size(need))
	case d.Free < need && d.Download > 0:
		return found(Problem, makeRoom, "%s is free, and the rest of the shard and its links need %s", size(d.Free), size(need))
	case d.Free < need:
		return found(Problem, makeRoom, "%s is free, and with less than %s links stop rotating", size(d.Free), size(need))
	case d.Free < need+spareDisk:
		return found(Warning, makeRoom, "%s is free, which is little more than the %s needed", size(d.Free), size(need))
	}
	return found(OK, "", "%s is free", size(d.Free))
}

func judgeMemory(f Facts) []Finding {
	// A running peer is itself part of what is in use.
	switch m := f.Memory; {
	case m.Total == 0:
		return found(Warning, "check it by hand", "this system does not say how much memory it has")
	case m.Total < m.Least:
		return found(Problem, "use a larger machine, raise the container's limit, or ask the publisher for a smaller stage",
			"the stage needs %s, and there is %s in all", size(m.Least), size(m.Total))
	case m.Available > 0 && m.Available < m.Least && !f.Status.Running:
		return found(Warning, "stop other programs first, or it will swap and be very slow", "the stage needs %s, and only %s of %s is unused", size(m.Least), size(m.Available), size(m.Total))
	case m.Total < m.Unlimited:
		return found(Warning, fmt.Sprintf("unless it has a limit already, serve with --memory %dMB", (m.Least+m.Total)/2e6),
			"without --memory, busy caches can grow the peer to %s, and there is %s in all", size(m.Unlimited), size(m.Total))
	case m.Least > 0:
		return found(OK, "", "the stage needs %s, and there is %s in all", size(m.Least), size(m.Total))
	case m.Total < smallMemory && f.Folder.Role == NoRole:
		return found(Warning, "use a larger machine to hold a stage", "there is only %s in all", size(m.Total))
	default:
		return found(OK, "", "there is %s in all", size(m.Total))
	}
}

func judgeCPU(f Facts) (findings []Finding) {
	c := f.CPU
	switch {
	case f.Folder.Role == Client || f.Folder.Role == Publisher:
		return nil
	case c.Err != nil:
		return found(Problem, "unset GIMBAL_CPU", "%v", c.Err)
	case c.Chosen != c.Best:
		findings = found(Warning, "unset GIMBAL_CPU; if it is not set, the faster kernels failed their self-check, so suspect this CPU or its emulator",
			"it computes with the %s kernels, though this CPU has %s", c.Chosen, c.Best)
	case c.Chosen == kernel.Generic:
		findings = found(Warning, "in a virtual machine, pass the host's CPU through; on an Arm machine, use the arm64 build",
			"there are no fast kernels for this CPU, and plain Go is far slower")
	default:
		findings = found(OK, "", "%s, with the %s kernels", english.Plural(c.Cores, "core", ""), c.Chosen)
	}
	// A busy peer alone keeps the load at about its number of cores.
	if c.Load > 2*float64(c.MachineCores) {
		findings = append(findings, found(Warning, "stop other work, or lower --threads; entries route round a slow holder",
			"the load is %.1f on %s", c.Load, english.Plural(c.MachineCores, "core", ""))...)
	}
	return findings
}
