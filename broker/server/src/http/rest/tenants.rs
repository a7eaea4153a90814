//! Tenants.

use std::collections::BTreeSet;

use geminga_core::{Error, Kind};
use serde_json::json;

use super::body::Fields;
use super::table::Right::Superuser;
use super::table::TENANT;
use super::{Answer, Call, Failure, Table, clusters, done, invalid, namespaces, reply};
use crate::directory::records::{self, TenantRecord};

pub fn add(table: &mut Table) {
    table.under("/admin/v2/tenants").add("GET", Superuser, list);
    let mut tenant = table.under(TENANT);
    tenant.add("GET", Superuser, get);
    tenant.add("PUT", Superuser, create);
    tenant.add("POST", Superuser, update);
    tenant.add("DELETE", Superuser, delete).taking(&["force"]);
}

async fn list(call: Call) -> Answer {
    reply(call.region.directory.tenants().into_keys().collect::<Vec<_>>())
}

async fn get(call: Call) -> Answer {
    let record = call.region.directory.tenant(call.tenant())?;
    let regions = &record.spec.regions;
    let allowed = if regions.is_empty() { clusters::known(&call.region) } else { regions.clone() };
    reply(json!({"adminRoles": record.admin_roles, "allowedClusters": allowed}))
}

async fn create(call: Call) -> Answer {
    let mut fresh = TenantRecord::default();
    (fresh.admin_roles, fresh.spec.regions) = roles_and_regions(&call)?;
    let edit = |record: &mut Option<TenantRecord>| match record.replace(fresh) {
        Some(_) => Err(Kind::AlreadyExists.because("Tenant already exists; update it, or pick another name")),
        None => Ok(()),
    };
    call.region.change_tenant(call.tenant(), edit).await?;
    done()
}

async fn update(call: Call) -> Answer {
    let (roles, regions) = roles_and_regions(&call)?;
    let everywhere = clusters::known(&call.region);
    let edit = |record: &mut Option<TenantRecord>| {
        let record = record.as_mut().ok_or_else(|| no_such_tenant(&call))?;
        if let Some(owner) = records::owner(&record.claim).filter(|_| roles != record.admin_roles) {
            return Err(
                Kind::NotAllowed.because(format!("{owner} owns it, so its rights are kept in Git; edit its owners"))
            );
        }
        record.admin_roles = roles;
        // Clients send back what they read, which must not pin a tenant that is allowed everywhere.
        if !record.spec.regions.is_empty() || regions != everywhere {
            record.spec.regions = regions;
        }
        Ok(())
    };
    call.region.change_tenant(call.tenant(), edit).await?;
    done()
}

async fn delete(call: Call) -> Answer {
    if call.flag("force")? {
        for (namespace, _) in call.region.directory.namespaces(Some(call.tenant())) {
            namespaces::erase(&call.region, &namespace, true).await?;
        }
    }
    let edit = |record: &mut Option<TenantRecord>| record.take().ok_or_else(|| no_such_tenant(&call));
    call.region.change_tenant(call.tenant(), edit).await.map_err(namespaces::children_conflict)?;
    done()
}

fn roles_and_regions(call: &Call) -> Result<(BTreeSet<String>, BTreeSet<String>), Failure> {
    let mut fields = Fields::of(call.json()?)?;
    let roles = fields.take("adminRoles")?.unwrap_or_default();
    let regions = fields.take("allowedClusters")?.unwrap_or_default();
    fields.finish()?;
    clusters::unknown(&call.region, &regions).map_or(Ok((roles, regions)), |reason| Err(invalid(reason)))
}

fn no_such_tenant(call: &Call) -> Error {
    Kind::NotFound.because(format!("Tenant does not exist: {}; create it first", call.tenant()))
}
