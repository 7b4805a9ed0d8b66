// Package attesttest stands in for AMD and Intel: it signs reports in their formats, under roots of its own.
package attesttest

import (
	"bytes"
	"crypto/x509"

	"github.com/google/go-sev-guest/verify/trust"

	"github.com/gimbal/gimbal/internal/member/attest"
	"github.com/gimbal/gimbal/internal/member/manifest"
)

// A Guest says how a VM differs from the one that Policy allows.
type Guest struct {
	OtherImage, Debug, OldTCB bool
}

func (g Guest) measurement() []byte {
	if g.OtherImage {
		return bytes.Repeat([]byte{0xbd}, 48)
	}
	return bytes.Repeat([]byte{0x60}, 48)
}

func (g Guest) patchLevel() uint8 {
	if g.OldTCB {
		return 7
	}
	return 8
}

// Policy allows the zero Guest, on both technologies.
func Policy() *manifest.Policy {
	var g Guest
	zero := make([]byte, 48)
	return &manifest.Policy{
		SNP: []manifest.SNPGuest{{Product: "Milan", Measurement: g.measurement(), MinTCB: manifest.SNPTCB{SNP: g.patchLevel()}}},
		TDX: []manifest.TDXGuest{{MRTD: zero, RTMRs: []manifest.Hex{zero, zero, g.measurement()}, MinTCB: g.teeTCB()}},
	}
}

// A Vendor makes VMs of both technologies.
type Vendor struct {
	Roots *attest.Roots
	amd   amd
	intel intel
}

// NewVendor panics if it fails, as everything here does.
func NewVendor() *Vendor {
	v := &Vendor{amd: newAMD(), intel: newIntel()}
	v.Roots = &attest.Roots{AMD: map[string][]*trust.AMDRootCerts{"Milan": {v.amd.root()}}, Intel: x509.NewCertPool()}
	v.Roots.Intel.AddCert(v.intel.root.Certificate)
	return v
}

// Machine returns a VM.
func (v *Vendor) Machine(technology string, g Guest) attest.Machine {
	return func(data [64]byte) (attest.Evidence, error) {
		if technology == attest.SNP {
			return v.amd.report(g, data), nil
		}
		return v.intel.quote(g, data), nil
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
