package doctor

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/gimbal/gimbal/internal/compute/kernel"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/node"
)

func healthy() Facts {
	return Facts{
		Folder: Folder{Path: "data", Role: Holder, Model: "m", Stage: 1, Lease: time.Hour},
		Status: node.Status{Running: true, Serving: true, Reach: "public", Entries: []string{"e"}},
		Peers:  []Contact{{IsEntry: true, RoundTrip: time.Millisecond}},
		Disk:   Disk{Free: 1e10, Ports: 1e7},
		Memory: Memory{Total: 8e9, Available: 6e9, Least: 1e9, Unlimited: 3e9},
		CPU:    CPU{Cores: 4, MachineCores: 4, Chosen: kernel.AVX2, Best: kernel.AVX2, Load: 4},
	}
}

func clocks(ahead ...time.Duration) func(*Facts) {
	return func(f *Facts) {
		f.Peers = nil
		for _, offset := range ahead {
			f.Peers = append(f.Peers, Contact{IsEntry: true, Ahead: offset, RoundTrip: time.Millisecond})
		}
	}
}

func TestEachJudgement(t *testing.T) {
	refused := errors.New("connection refused\x1b[2J")
	older := wire.Refuse(wire.Incompatible, "it speaks version 1; ask its operator to upgrade")
	notServing := func(why string, passing bool) func(*Facts) {
		return func(f *Facts) { f.Status.Serving, f.Status.Why, f.Status.Passing = false, why, passing }
	}
	for name, c := range map[string]struct {
		change func(*Facts)
		check  string
		level  Level
		words  string // in the detail, an arrow, and the advice
	}{
		"not joined": {func(f *Facts) { f.Folder = Folder{NotJoined: errors.New("d does not exist; pass --join")} }, "folder", Warning, "exist -> pass --join"},
		"damaged":    {func(f *Facts) { f.Folder.Damage = errors.New("x is damaged (a; b); delete it") }, "folder", Problem, "(a; b) -> delete it"},
		"unreadable": {func(f *Facts) { f.Folder.Damage = errors.New("permission denied") }, "folder", Problem, "owns the folder"},
		"client":     {func(f *Facts) { f.Folder.Role = Client }, "folder", OK, "client's folder"},

		"stopped":     {func(f *Facts) { f.Status = node.Status{} }, "peer", Warning, "peernode serve"},
		"revoked":     {func(f *Facts) { f.Status = node.Status{Why: "revoked", Failed: true} }, "peer", Problem, "revoked"},
		"downloading": {notServing("5% of the shard is here", true), "peer", Warning, "5%"},
		"no lease":    {notServing("it has no lease; check the clock", false), "peer", Problem, "lease -> check the clock"},
		"one link":    {func(f *Facts) { f.Status.Warnings = []string{"one link; invite another"} }, "peer", Warning, "-> invite another"},

		"entry is down":    {func(f *Facts) { f.Status.Entries, f.Peers = nil, []Contact{{IsEntry: true, Err: refused}, {}} }, "network", Problem, "1 of 2 known peers do: connection refused[2J"},
		"entry dialled in": {func(f *Facts) { f.Peers = []Contact{{IsEntry: true, Err: refused}} }, "network", Warning, "NAT"},
		"client is alone":  {func(f *Facts) { f.Folder.Role, f.Peers = Client, []Contact{{IsEntry: true, Err: refused}} }, "network", Problem, "--peer"},
		"no address":       {func(f *Facts) { f.Status.Entries, f.Peers = nil, nil }, "network", Problem, "--peer"},
		"lone entry":       {func(f *Facts) { f.Folder.Role, f.Status.Entries, f.Peers = Entry, nil, nil }, "network", OK, "no other peer"},
		"older entry":      {func(f *Facts) { f.Status.Entries, f.Peers = nil, []Contact{{IsEntry: true, Err: older}} }, "network", Problem, "version 1 -> ask its operator"},
		"older holder":     {func(f *Facts) { f.Peers = append(f.Peers, Contact{Err: older}) }, "network", Warning, "version 1 -> ask its operator"},
		"far away":         {func(f *Facts) { f.Peers[0].RoundTrip = time.Second }, "network", Warning, "1s"},

		"relayed":     {func(f *Facts) { f.Status.Reach = "relayed" }, "reach", Warning, "--announce"},
		"loopback":    {func(f *Facts) { f.Status.Reach = "loopback" }, "reach", Warning, "--listen"},
		"private":     {func(f *Facts) { f.Status.Reach, f.Status.Addrs = "unconfirmed", []string{"/ip4/10.0.0.2/tcp/1"} }, "reach", Warning, "LAN"},
		"unconfirmed": {func(f *Facts) { f.Status.Reach, f.Status.Addrs = "unconfirmed", []string{"/ip4/11.0.0.2/tcp/1"} }, "reach", Warning, "no peer has confirmed"},

		"ahead":       {clocks(time.Hour), "clock", Problem, "1h0m0s ahead"},
		"behind":      {clocks(-30*time.Second, -31*time.Second), "clock", Warning, "30s behind"},
		"one liar":    {clocks(0, 1<<63-1, time.Second), "clock", OK, "3 asked"},
		"a tie":       {clocks(-time.Hour, 0), "clock", OK, "2 asked"},
		"far future":  {clocks(-1 << 63), "clock", Problem, "behind"},
		"short lease": {func(f *Facts) { clocks(6 * time.Second)(f); f.Folder.Lease = 10 * time.Second }, "clock", Problem, "leases"},
		"slow answer": {func(f *Facts) { f.Peers[0].Ahead, f.Peers[0].RoundTrip = 11*time.Second, 4*time.Second }, "clock", OK, "within"},
		"nobody told": {func(f *Facts) { f.Peers[0].RoundTrip = 0 }, "clock", Warning, "not checked"},

		"read-only":    {func(f *Facts) { f.Disk.Unwritable = errors.New("read-only file system") }, "disk", Problem, "read-only"},
		"unknown disk": {func(f *Facts) { f.Disk = Disk{Unknown: errors.New("no statfs")} }, "disk", Warning, "no statfs"},
		"big shard":    {func(f *Facts) { f.Disk.Download = 2e10 }, "disk", Problem, "shard and its links need 20 GB"},
		"full":         {func(f *Facts) { f.Disk.Free = 1e7 }, "disk", Problem, "stop rotating"},
		"nearly full":  {func(f *Facts) { f.Disk.Free = 1e8 }, "disk", Warning, "100 MB"},

		"too small":      {func(f *Facts) { f.Memory.Total = 9e8 }, "memory", Problem, "needs 1.0 GB"},
		"in use":         {func(f *Facts) { f.Memory.Available, f.Status.Running = 1e8, false }, "memory", Warning, "other programs"},
		"used by itself": {func(f *Facts) { f.Memory.Available = 1e8 }, "memory", OK, "8.0 GB"},
		"needs a limit":  {func(f *Facts) { f.Memory.Total = 2e9 }, "memory", Warning, "--memory 1500MB"},
		"small machine":  {func(f *Facts) { f.Folder.Role, f.Memory = NoRole, Memory{Total: 2e8} }, "memory", Warning, "200 MB"},
		"unknown memory": {func(f *Facts) { f.Memory.Total = 0 }, "memory", Warning, "does not say"},

		"bad tier":  {func(f *Facts) { f.CPU.Err = errors.New("no such tier") }, "cpu", Problem, "GIMBAL_CPU"},
		"held back": {func(f *Facts) { f.CPU.Chosen = kernel.Generic }, "cpu", Warning, "has avx2"},
		"old CPU":   {func(f *Facts) { f.CPU.Chosen, f.CPU.Best = kernel.Generic, kernel.Generic }, "cpu", Warning, "slower"},
		"busy":      {func(f *Facts) { f.CPU.Load = 9 }, "cpu", Warning, "9.0 on 4"},
	} {
		facts := healthy()
		c.change(&facts)
		report := Judge(facts)
		var got Finding
		for _, finding := range report.Findings {
			if finding.Check == c.check {
				got = finding
			}
			if finding.Level != OK && finding.Advice == "" {
				t.Errorf("%s: %+v has no advice", name, finding)
			}
		}
		if got.Level != c.level || !strings.Contains(got.Detail+" -> "+got.Advice, c.words) || c.level == Problem && report.Healthy {
			t.Errorf("%s: got %+v, want %s with %q", name, got, c.level, c.words)
		}
	}
}

func TestAHealthyPeerGetsNoAdviceAndAWarningIsNoFailure(t *testing.T) {
	facts := healthy()
	for _, finding := range Judge(facts).Findings {
		if finding.Level != OK || finding.Advice != "" {
			t.Errorf("got %+v", finding)
		}
	}
	if facts.Status.Reach = "relayed"; !Judge(facts).Healthy {
		t.Error("a warning made the report unhealthy")
	}
}
