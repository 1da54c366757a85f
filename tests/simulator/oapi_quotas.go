package simulator

// quotaType holds the quotas of one resource, or those of the whole account under the name "global".
type quotaType struct {
	name   string
	quotas []object
}

// readQuotas lists each quota where it is enforced, and counts as the refusals do.
func (w *world) readQuotas(req readRequest) (object, *apiError) {
	types := map[string]*quotaType{}
	add := func(resource, name string, limit, used int) {
		if types[resource] == nil {
			types[resource] = &quotaType{name: resource}
		}
		types[resource].quotas = append(types[resource].quotas,
			object{"AccountId": accountID, "Name": name, "MaxValue": limit, "UsedValue": used})
	}
	add("global", "lb_limit", w.Quotas.LoadBalancers, w.countLoadBalancers())
	add("global", "sg_limit", 0, len(w.Groups))
	add("global", "ip_limit", 0, len(w.PublicIPs))
	add("global", "vm_limit", 0, len(w.VMs))
	for name, lb := range w.LoadBalancers {
		if lb.State != Deleted {
			add(name, "lb_listeners_limit", w.Quotas.Listeners, len(lb.Listeners))
		}
	}
	for id := range w.Nets {
		add(id, "vpc_sg_limit", w.Quotas.GroupsPerNet, w.countGroups(id))
	}
	for id, group := range w.Groups {
		add(id, "vpc_sg_rule_limit", w.Quotas.RulesPerGroup, len(group.Inbound)+len(group.Outbound))
	}
	for id, table := range w.RouteTables {
		add(id, "rtb_rule_limit", w.Quotas.RoutesPerTable, len(w.allRoutes(table)))
	}
	for id, vm := range w.VMs {
		if len(vm.NICs) > 0 {
			add(id, "vm_sg_limit", w.Quotas.GroupsPerNIC, len(vm.NICs[0].GroupIDs))
		}
	}
	return listing[quotaType]{
		key: "QuotaTypes", resources: types,
		filters: map[string]filter[quotaType]{"QuotaTypes": by("", func(t *quotaType) string { return t.name })},
		render:  func(t *quotaType) object { return object{"QuotaType": t.name, "Quotas": t.quotas} },
	}.read(w, req)
}

func (w *world) countLoadBalancers() (n int) {
	for _, lb := range w.LoadBalancers {
		if lb.State != Deleted {
			n++
		}
	}
	return n
}

func (w *world) countGroups(netID string) (n int) {
	for _, group := range w.Groups {
		if group.NetID == netID {
			n++
		}
	}
	return n
}
