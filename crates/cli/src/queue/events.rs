//! `jobcell events`.

use std::io::Write;

use jobcell_agent::api::{Acknowledge, Event, ListEvents, RemoveConsumer, Selector};

use crate::{LONG_POLL, Result, Session, args::Events, list};

impl Session {
    pub fn events(&mut self, args: Events) -> Result {
        let mut after = args.after.unwrap_or(0);
        if let Some(name) = &args.consumer {
            if args.forget {
                return Ok(self.client.call(name, &RemoveConsumer {}).map(|_| 0)?);
            }
            after = self.client.call(name, &Acknowledge { seq: args.ack.unwrap_or(0) })?.seq;
        }
        let (id, wait) = (args.id.map_or(Selector::All, Selector::Id), args.follow.then_some(LONG_POLL.into()));
        let mut more = args.ack.is_none();
        while more {
            let page = self.engine().events(&ListEvents { after, id: id.clone(), limit: None, wait })?;
            for event in &page.events {
                if args.json {
                    self.json(event)?;
                } else {
                    let Event { seq, time, id, kind, report, .. } = event;
                    let result = report.as_ref().map(|report| format!(": {}", list::result(report)));
                    writeln!(self.out, "{seq} {} {id} {kind}{}", list::local(*time), result.unwrap_or_default())?;
                }
            }
            self.out.flush()?;
            if let Some(name) = args.consumer.as_ref().filter(|_| !args.no_ack) {
                self.client.call(name, &Acknowledge { seq: page.next })?;
            }
            (after, more) = (page.next, page.more || args.follow);
        }
        Ok(0)
    }
}
