package model

import (
	"github.com/osc-ccm/osc-ccm/internal/certs"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
)

// The paths and names of certificates are stored formats: later releases must go on reading them.

// CertificatePath marks the certificates that were uploaded for an owner, since certificates take no tags.
func CertificatePath(net cluster.NetID, owner cluster.OwnerID) string {
	return "/osc-ccm/" + certificateOwner(net, owner) + "/"
}

// CertificateName is unique in the account, and says what the upload holds.
func CertificateName(net cluster.NetID, owner cluster.OwnerID, pair certs.Pair) string {
	return "osc-ccm-" + certificateOwner(net, owner) + "-" + pair.Digest[:16]
}

func certificateOwner(net cluster.NetID, owner cluster.OwnerID) string {
	return cluster.Digest([]string{string(net), string(owner)})
}
