package model

import (
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/osc-ccm/osc-ccm/internal/certs"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// Certificates take no tags, so the path and the name say whose they are. Both are stored formats: later releases must
// go on reading them.
var (
	copyName = regexp.MustCompile(`^osc-ccm-([0-9a-f]{12})-[0-9a-f]{16}$`)
	copyPath = regexp.MustCompile(`^/osc_ccm/([0-9a-f]{12})/(?:(\w+)/)?$`)
)

// CertificatePath says which cluster a copy is for. It has only letters, digits, / and _, which is all that Outscale
// documents for a path.
func CertificatePath(identity cluster.Identity, net cluster.NetID) string {
	return path.Join("/osc_ccm", identity.Digest(), strings.ReplaceAll(string(net), "-", "_")) + "/"
}

// CertificateName is unique in the account, and says whose the copy is and what it holds.
func CertificateName(net cluster.NetID, owner cluster.OwnerID, pair certs.Pair) string {
	return "osc-ccm-" + string(DigestOwner(net, owner)) + "-" + pair.Digest[:16]
}

// OwnerDigest stands for an owner and its Net in the name of a copy.
type OwnerDigest string

// DigestOwner returns the digest that the copies of an owner have.
func DigestOwner(net cluster.NetID, owner cluster.OwnerID) OwnerDigest {
	return OwnerDigest(cluster.Digest([]string{string(net), string(owner)}))
}

// Copy is a server certificate that osc-ccm uploaded from a Secret.
type Copy struct {
	*outscale.Certificate
	Owner OwnerDigest
	// ClusterDigest and Net are empty for a copy of format 2, whose path does not have them.
	ClusterDigest string
	Net           cluster.NetID
}

// ParseCopy returns false for a certificate that osc-ccm did not upload.
func ParseCopy(certificate *outscale.Certificate) (Copy, bool) {
	name := copyName.FindStringSubmatch(certificate.Name)
	if name == nil {
		return Copy{}, false
	}
	parsed := Copy{Certificate: certificate, Owner: OwnerDigest(name[1])}
	if match := copyPath.FindStringSubmatch(certificate.Path); match != nil {
		parsed.ClusterDigest = match[1]
		parsed.Net = cluster.NetID(strings.ReplaceAll(match[2], "_", "-"))
		return parsed, true
	}
	return parsed, certificate.Path == "/osc-ccm/"+name[1]+"/"
}

// Copies returns the copies of every cluster in the account, in the order of their names.
func Copies(cloud inventory.Snapshot) []Copy {
	var copies []Copy
	for _, certificate := range cloud.Certificates.Sorted() {
		if parsed, ok := ParseCopy(certificate); ok {
			copies = append(copies, parsed)
		}
	}
	return copies
}

// CopiesOf returns the copies of some owners.
func CopiesOf(cloud inventory.Snapshot, net cluster.NetID, owners ...cluster.OwnerID) []Copy {
	var copies []Copy
	for _, owner := range lists.AppendNew(nil, owners...) {
		// Every reconcile comes here, so the cheap test of the name comes before the parsing.
		prefix := "osc-ccm-" + string(DigestOwner(net, owner))
		hasPrefix := func(certificate *outscale.Certificate) bool { return strings.HasPrefix(certificate.Name, prefix) }
		for _, certificate := range cloud.Certificates.Where(hasPrefix) {
			if parsed, ok := ParseCopy(certificate); ok {
				copies = append(copies, parsed)
			}
		}
	}
	return copies
}

// Users returns the LBUs that have a listener with this copy.
func (c Copy) Users(cloud inventory.Snapshot) []*outscale.LBU {
	return cloud.LBUs.Where(func(lbu *outscale.LBU) bool {
		return slices.ContainsFunc(lbu.Listeners, func(l outscale.Listener) bool { return l.Certificate == c.ORN })
	})
}
