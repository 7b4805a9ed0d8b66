// Package doctor explains why a machine or a folder cannot serve. Gather does all the I/O, and Judge none.
package doctor

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gimbal/gimbal/internal/base/printable"
	"github.com/gimbal/gimbal/internal/compute/kernel"
	"github.com/gimbal/gimbal/ledger"
	"github.com/gimbal/gimbal/node"
)

// Facts is everything that the checks judge.
type Facts struct {
	Folder Folder
	// Status is a holder's, running or not.
	Status node.Status
	// Peers are those in the folder's address book that were tried.
	Peers  []Contact
	Disk   Disk
	Memory Memory
	CPU    CPU
	GPU    GPU
}

// A Role is whose folder it is.
type Role string

// The roles. A folder that has not joined, or cannot be read, has none.
const (
	NoRole    Role = ""
	Entry          = Role(ledger.Entry)
	Holder         = Role(ledger.Holder)
	Client         = Role(ledger.Client)
	Publisher Role = "publisher"
)

func (r Role) holdsStage() bool { return r == Entry || r == Holder }

// Folder is what a data folder holds.
type Folder struct {
	Path string
	Role Role
	// NotJoined and Damage are the folder's own errors, which say what to do.
	NotJoined, Damage error
	// Mendable is the damage that the owner mends by itself, and Lapses what it has had to forget.
	Mendable []error
	Lapses   []string
	Model    string
	Stage    int
	Seat     string // if Stage is a seat's number
	Lease    time.Duration
}

// A Contact is how another peer answered.
type Contact struct {
	IsEntry bool
	// Err says why it could not be dialled, or that it speaks another version of the protocol.
	Err error
	// Ahead is how far this machine's clock is ahead of the peer's. RoundTrip is 0 if the peer did not tell the time.
	Ahead, RoundTrip time.Duration
}

// Disk is the folder's, in bytes.
type Disk struct {
	Free int64
	// Download is what is yet to come of the shard, and Ports the room in which the links rotate.
	Download, Ports int64
	Unwritable      error
	// Unknown says why Free could not be read.
	Unknown error
}

// Memory is in bytes, and 0 where it is not known.
type Memory struct {
	// Total is the machine's, or its container's if that is less.
	Total, Available int64
	// Least is what the folder's stage needs, and Unlimited the most that it takes without --memory.
	Least, Unlimited int64
}

// CPU is what this process would compute with.
type CPU struct {
	Cores        int
	Chosen, Best kernel.Tier
	Err          error
	// Load is the mean number of runnable threads over five minutes, or 0 where it is not known. It is for all MachineCores.
	Load         float64
	MachineCores int
}

// A Level says how much a finding matters.
type Level string

// The levels.
const (
	OK Level = "ok"
	// Warning is for what works, but badly or not for long.
	Warning Level = "warning"
	// Problem is for what keeps the folder's owner from working.
	Problem Level = "problem"
)

// A Finding is one line of the report. Its text is safe to print.
type Finding struct {
	Check  string `json:"check"`
	Level  Level  `json:"level"`
	Detail string `json:"detail"`
	// Advice is what to do.
	Advice string `json:"advice,omitempty"`
}

// A Report is what `peernode doctor` prints.
type Report struct {
	// Healthy is false if any finding is a problem.
	Healthy  bool      `json:"healthy"`
	Findings []Finding `json:"findings"`
}

// checks are in the report's order. One that does not apply returns nothing.
var checks = []struct {
	name  string
	judge func(Facts) []Finding
}{
	{"folder", judgeFolder},
	{"peer", judgePeer},
	{"network", judgeNetwork},
	{"reach", judgeReach},
	{"clock", judgeClock},
	{"disk", judgeDisk},
	{"memory", judgeMemory},
	{"cpu", judgeCPU},
	{"device", judgeDevice},
}

// Judge runs every check.
func Judge(facts Facts) Report {
	var findings []Finding
	for _, check := range checks {
		for _, finding := range check.judge(facts) {
			finding.Check, finding.Detail, finding.Advice = check.name, oneLine(finding.Detail), oneLine(finding.Advice)
			findings = append(findings, finding)
		}
	}
	return Report{Healthy: !slices.ContainsFunc(findings, func(f Finding) bool { return f.Level == Problem }), Findings: findings}
}

// oneLine is printable.Line without its limit, which could cut the advice off.
func oneLine(text string) string { return strings.Join(strings.Fields(printable.Text(text)), " ") }

func found(level Level, advice, format string, args ...any) []Finding {
	return []Finding{{Level: level, Detail: fmt.Sprintf(format, args...), Advice: advice}}
}

// explained splits one of the project's errors, which end in "; what to do".
func explained(level Level, message, fallback string) []Finding {
	at := strings.LastIndex(message, "); ") + 1 // A cause in brackets may have a semicolon of its own.
	before, advice, ok := strings.Cut(message[at:], "; ")
	if !ok {
		advice = fallback
	}
	return found(level, advice, "%s", message[:at]+before)
}
