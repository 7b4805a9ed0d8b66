package manifest

import (
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

const (
	maxGuests        = 64 // for each technology
	measurementBytes = 48
	teeTCBBytes      = 16
)

// A Policy lists the confidential VMs that may hold attested stages. Debugging is never allowed.
type Policy struct {
	SNP []SNPGuest `json:"sev_snp,omitempty"`
	TDX []TDXGuest `json:"tdx,omitempty"`
	// Published is the earliest time at which certificates are judged, since a VM's host sets its clock.
	Published time.Time `json:"published,omitzero"`
}

// An SNPGuest is one image on one line of AMD processors, since each line counts its TCB apart.
type SNPGuest struct {
	Product     string `json:"product"`
	Measurement Hex    `json:"measurement"`
	MinTCB      SNPTCB `json:"min_tcb"`
}

// An SNPTCB is the patch levels of AMD's firmware.
type SNPTCB struct {
	Bootloader uint8 `json:"bootloader"`
	TEE        uint8 `json:"tee"`
	SNP        uint8 `json:"snp"`
	Microcode  uint8 `json:"microcode"`
}

// A TDXGuest is one image on Intel processors. MRTD covers only the firmware, so the first three RTMRs are required.
type TDXGuest struct {
	MRTD   Hex   `json:"mrtd"`
	RTMRs  []Hex `json:"rtmrs"`
	MinTCB Hex   `json:"min_tee_tcb_svn"`
}

// Hex is bytes that are written in hexadecimal.
type Hex []byte

// MarshalText implements encoding.TextMarshaler.
func (h Hex) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, h), nil }

// UnmarshalText takes either case, spaces, and a leading 0x.
func (h *Hex) UnmarshalText(text []byte) (err error) {
	digits := strings.TrimPrefix(strings.ToLower(strings.Join(strings.Fields(string(text)), "")), "0x")
	if *h, err = hex.DecodeString(digits); err != nil {
		return fmt.Errorf("%.100q is not an even number of hexadecimal digits", text)
	}
	return nil
}

// Validate refuses a policy that leaves anything unpinned.
func (p *Policy) Validate() error {
	if p == nil || len(p.SNP)+len(p.TDX) == 0 || max(len(p.SNP), len(p.TDX)) > maxGuests {
		return fmt.Errorf(`an attestation policy needs from 1 to %d guests under "sev_snp" or "tdx"`, maxGuests)
	}
	var faults []error
	need := func(ok bool, technology string, i int, what string) {
		if !ok {
			faults = append(faults, fmt.Errorf("%s guest %d needs %s", technology, i+1, what))
		}
	}
	unsized := func(h Hex) bool { return len(h) != measurementBytes }
	for i, g := range p.SNP {
		// Turin lays its TCB out in another way, which go-sev-guest would misread.
		need(strings.EqualFold(g.Product, "Milan") || strings.EqualFold(g.Product, "Genoa"), "sev_snp", i, `a "product" of Milan or Genoa`)
		need(!unsized(g.Measurement), "sev_snp", i, `a "measurement" of 96 hexadecimal digits`)
		need(g.MinTCB != SNPTCB{}, "sev_snp", i, `a "min_tcb" with "bootloader", "tee", "snp" and "microcode"`)
	}
	for i, g := range p.TDX {
		need(!unsized(g.MRTD), "tdx", i, `an "mrtd" of 96 hexadecimal digits`)
		need((len(g.RTMRs) == 3 || len(g.RTMRs) == 4) && !slices.ContainsFunc(g.RTMRs, unsized), "tdx", i, `three or four "rtmrs" of 96 hexadecimal digits each`)
		need(len(g.MinTCB) == teeTCBBytes, "tdx", i, `a "min_tee_tcb_svn" of 32 hexadecimal digits`)
	}
	return errors.Join(faults...)
}

// IsAttested reports whether the model has that stage, and releases it only into confidential VMs.
func (d Description) IsAttested(stage int) bool {
	return d.InRing(stage) && d.Stages[stage].Custody == Attested
}
