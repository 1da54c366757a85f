package inventory

import "time"

// ReadAt returns when the oldest read of some kinds of the network began. It leaves out those that were never read,
// and returns the zero time if that is all of them.
func (inv *Inventory) ReadAt(kinds Kinds) (oldest time.Time) {
	for kind, at := range map[Kinds]time.Time{
		VMs: inv.VMs.lastRead(), LBUs: inv.LBUs.lastRead(), Groups: inv.Groups.lastRead(), Subnets: inv.Subnets.lastRead(),
		RouteTables: inv.RouteTables.lastRead(), PublicIPs: inv.PublicIPs.lastRead(), NATs: inv.NATs.lastRead(),
		InternetServices: inv.InternetServices.lastRead(), Certificates: inv.Certificates.lastRead(),
	} {
		if kinds&kind != 0 && !at.IsZero() && (oldest.IsZero() || at.Before(oldest)) {
			oldest = at
		}
	}
	return oldest
}

func (s *Source[ID, T]) lastRead() time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.readAt
}
